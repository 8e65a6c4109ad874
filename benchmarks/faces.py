"""Train and time the face detector: python -m benchmarks.faces cbcl_faces.npz

The file holds `images` (count, 19, 19), `is_face` and `is_test`. Needs matplotlib, scikit-image
and OpenCV 4.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from matplotlib.cbook import get_sample_data
from skimage import data, io
from sklearn import ensemble
from sklearn.datasets import load_sample_images
from sklearn.metrics import roc_auc_score

import fastboost
from benchmarks.measure import _peak
from fastboost.vision import CascadeDetector, haar_features, haar_values, normalize_contrast

BACKGROUNDS = (
    *("brick", "cell", "chelsea", "clock", "coffee", "coins", "grass", "gravel"),
    *("hubble_deep_field", "immunohistochemistry", "moon", "page", "retina", "rocket", "text"),
)
ASTRONAUT_FACE = np.array([224, 115, 90])  # the x and y of its middle, and its width
SCALE_STEP, SMALLEST = 1.1, 24  # OpenCV's window is 24 pixels wide
LATER_ROUNDS = 50


def seconds_of(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def judge(boxes, faces):
    """The faces found and the false boxes. A hit has about the right middle and width."""
    boxes, faces = np.reshape(boxes, (-1, 1, 4)), np.reshape(faces, (-1, 3))
    offsets = np.abs(boxes[..., :2] + boxes[..., 2:] / 2 - faces[:, :2]).max(axis=2)
    matches = (offsets < faces[:, 2] / 3) & (np.abs(np.log2(boxes[..., 2] / faces[:, 2])) < 1)
    n_found = int(matches.any(axis=0).sum())
    return n_found, len(boxes) - n_found


def resized(image, factor):
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=method)


def frames():
    """Grey 640 x 480 frames, none of them trained on, with their faces."""

    def framed(image, factor=1.0):
        grey = cv2.cvtColor(resized(image, factor), cv2.COLOR_RGB2GRAY)[:480, :640]
        return np.pad(grey, [(0, 480 - len(grey)), (0, 640 - grey.shape[1])], "edge")

    hopper = io.imread(get_sample_data("grace_hopper.jpg", asfileobj=False))
    china, flower = load_sample_images().images
    yield "astronaut", framed(data.astronaut(), 1.25), ASTRONAUT_FACE * 1.25
    yield "Grace Hopper", framed(hopper, 1.25), np.array([265, 215, 210]) * 1.25
    tiles = [resized(np.pad(face, 4, "edge"), 64 / 33) for face in data.lfw_subset()[:70]]
    sheet = np.block([tiles[first : first + 10] for first in range(0, 70, 10)]).clip(0, 1)
    middles = [(64 * column + 32, 64 * row + 32, 44) for row, column in np.ndindex(7, 10)]
    yield "70 LFW faces", np.pad(sheet * 255, [(0, 32), (0, 0)]).astype(np.uint8), middles
    yield "temple", framed(china, 1.125), []
    yield "flower", framed(flower, 1.125), []
    yield "motorcycle", framed(data.stereo_motorcycle()[0]), []


def train(windows, is_face, n_threads, seed):
    backgrounds = [getattr(data, name)() for name in BACKGROUNDS]
    detector = CascadeDetector(n_jobs=n_threads, random_state=seed)
    seconds = seconds_of(detector.fit, windows, is_face, backgrounds)
    print(f"Trained in {seconds:.0f} s; the process peaked at {_peak() / 1e9:.2f} GB")
    for name, values in detector.stages_.items():
        print(f"  {name}: {values.round(3).tolist()}")
    return detector


def find_astronaut(detector):
    print("\n| Astronaut, scaled by | Found, false | Mirrored |\n|---|---|---|")
    for factor in 0.35, 0.5, 0.75, 1, 1.5, 2:
        image, (x, y, width) = resized(data.astronaut(), factor), ASTRONAUT_FACE * factor
        plain = judge(detector.detect(image), (x, y, width))
        mirrored = judge(detector.detect(image[:, ::-1]), (image.shape[1] - x, y, width))
        print(f"| {factor} | {plain} | {mirrored} |")


def race_opencv(detector, n_threads):
    cv2.setNumThreads(n_threads)
    detectors = {
        "fastboost": partial(detector.detect, scale_step=SCALE_STEP, min_size=SMALLEST),
        "fastboost, from 19": partial(detector.detect, scale_step=SCALE_STEP),
    }
    for name in "default", "alt2":
        peer = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_frontalface_{name}.xml")
        detectors[f"OpenCV {name}"] = partial(
            peer.detectMultiScale, scaleFactor=SCALE_STEP, minSize=(SMALLEST, SMALLEST)
        )
    print("\n| ms (found, false) |", " | ".join(detectors), "|\n|---|---|---|---|---|")
    for name, frame, faces in frames():
        cells = []
        for detect in detectors.values():
            outcome = judge(detect(frame), faces)
            seconds = statistics.median(seconds_of(detect, frame) for _ in range(9))
            cells.append(f"{1000 * seconds:.1f} {outcome}")
        print(f"| {name} |", " | ".join(cells), "|")


def race_one_round(windows, is_face, n_threads):
    windows, features = normalize_contrast(windows), haar_features(*windows.shape[1:])
    X = np.empty((len(windows), len(features)), np.float32, order="F")
    for first in range(0, len(features), 2000):
        X[:, first : first + 2000] = haar_values(windows, features[first : first + 2000])
    ours = partial(fastboost.AdaBoostClassifier, n_jobs=n_threads)
    ours(n_estimators=2).fit(X, is_face)  # compile
    first = seconds_of(ours(n_estimators=1).fit, X, is_face)
    later = (seconds_of(ours(n_estimators=1 + LATER_ROUNDS).fit, X, is_face) - first) / LATER_ROUNDS
    theirs = seconds_of(ensemble.AdaBoostClassifier(n_estimators=1).fit, X, is_face)
    print(f"\nOne round on {X.shape[0]:,} x {X.shape[1]:,}: scikit-learn {theirs:.1f} s")
    print(f"  fastboost's first, with the sort: {first:.2f} s ({theirs / first:.0f}x)")
    print(f"  each later one: {later:.3f} s ({theirs / later:.0f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", type=Path, help="load it if it exists; else train and save it")
    parser.add_argument("--one-round", action="store_true", help="only race scikit-learn")
    arguments = parser.parse_args()
    with np.load(arguments.file) as file:
        windows, is_face, is_test = file["images"], file["is_face"], file["is_test"]
    if arguments.one_round:
        race_one_round(windows[~is_test], is_face[~is_test], arguments.threads)
        return

    if arguments.model and arguments.model.exists():
        detector = fastboost.load(arguments.model).set_params(n_jobs=arguments.threads)
    else:
        detector = train(windows[~is_test], is_face[~is_test], arguments.threads, arguments.seed)
        if arguments.model:
            detector.save(arguments.model)
    scores, truth = detector.decision_function(windows[is_test]), is_face[is_test]
    print(f"ROC area on the test windows: {roc_auc_score(truth, scores):.4f}")
    print(f"  {(scores[truth] > 0).sum()} of {truth.sum()} faces pass", end=", and ")
    print(f"{(scores[~truth] > 0).sum()} of {(~truth).sum():,} others")
    find_astronaut(detector)
    race_opencv(detector, arguments.threads)


if __name__ == "__main__":
    main()
