import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from shapes import SHAPE, clutter, scene, training_set
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import roc_auc_score

import fastboost
from fastboost.model.io.file import read_state, write_state
from fastboost.vision import CascadeDetector, search
from fastboost.vision.pixels import read_image
from fastboost.vision.plotting import BoxDisplay, FeatureDisplay
from fastboost.vision.search import find_windows, merge

WINDOWS, IS_OBJECT, BACKGROUNDS = training_set()
IMAGE, BOXES = scene([(10, 12, 1.2), (60, 20, 2), (100, 50, 4)])
QUICK = {"max_features": 800, "max_windows": 400, "random_state": 0, "n_jobs": 1}


def fit(windows=WINDOWS, is_object=IS_OBJECT, backgrounds=BACKGROUNDS, **parameters):
    return CascadeDetector(**QUICK | parameters).fit(windows, is_object, backgrounds)


@pytest.fixture(scope="module")
def detector():
    return fit()


@pytest.fixture(scope="module")
def weak():
    """It passes many windows, and its stages take several stumps."""
    return fit(WINDOWS + 2 * clutter(np.random.default_rng(2), *WINDOWS.shape), max_stages=3)


def assert_finds(boxes, expected):
    assert boxes.shape == expected.shape
    errors = np.abs(boxes[np.argsort(boxes[:, 0])] - expected)
    assert (errors <= 0.2 * expected[:, 3:]).all()


def area_under_roc(detector):
    windows, is_object, _ = training_set(200, seed=5)
    return roc_auc_score(is_object, detector.decision_function(windows))


def test_every_stage_meets_its_rates():
    stages = fit(detection_rate=0.99, false_alarm_rate=0.2, max_stages=4).stages_
    assert len(stages["n_stumps"]) == 4
    assert stages["detection_rate"].min() >= 0.99
    assert stages["false_alarm_rate"].max() <= 0.2


def test_new_windows_are_told_apart(detector):
    windows, is_object, _ = training_set(200, seed=5)
    assert np.mean(detector.predict(windows) == is_object) > 0.97
    assert area_under_roc(detector) > 0.999
    assert detector.decision_function(windows[:0]).shape == (0,)
    assert detector.apply(windows).shape == (400, len(detector.features_))


def test_scores_ignore_brightness_and_contrast(weak):
    assert_allclose(weak.decision_function(WINDOWS * 1e-9 + 3), weak.decision_function(WINDOWS))


def test_backgrounds_cut_false_alarms(detector):
    image, options = clutter(np.random.default_rng(7), 300, 300), {"min_neighbors": 1}
    one_stage = fit(backgrounds=None, max_stages=1)
    assert len(detector.detect(image, **options)) < len(one_stage.detect(image, **options)) / 10


def test_each_object_gets_one_box_at_its_own_scale(detector):
    assert_finds(detector.detect(IMAGE), BOXES)
    assert_finds(detector.detect(IMAGE, min_size=18, max_size=30), BOXES[1:2])
    image, box = scene([(20, 20, 1)], (60, 60))
    assert_finds(detector.detect(image, min_size=8), box)


def test_a_plain_object_gets_a_box_of_its_own_size():
    generator, square = np.random.default_rng(0), np.pad(np.ones((6, 6)), 3)
    windows = generator.normal(0, 0.1, (120, 12, 12)) + square * IS_OBJECT[:, None, None]
    image = generator.normal(0, 0.1, (100, 100))
    image[20:44, 40:64] += np.kron(square, np.ones((2, 2)))
    assert_finds(fit(windows, backgrounds=None).detect(image), np.array([[40, 20, 24, 24]]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: (np.interp(image, (-0.5, 2), (0, 255))).astype(np.uint8),
        lambda image: (image * 1000 - 5000).astype(np.int16),
        lambda image: image.astype(np.float16),
        lambda image: image * 1e300,
        lambda image: image * 1e-3 + 1e6,
        lambda image: image[..., None],
        lambda image: np.dstack([image] * 3),
        lambda image: np.dstack([image] * 3 + [np.ones_like(image)]),
        lambda image: np.broadcast_to(np.asfortranarray(image), image.shape),
        lambda image: image.tolist(),
    ],
)
def test_any_kind_of_image(detector, convert):
    assert_finds(detector.detect(convert(IMAGE)), BOXES)


@pytest.mark.parametrize("shape", [(13, 200), (200, 10), (0, 0), (1, 1), (5, 5, 3), (0, 40, 3)])
def test_an_image_smaller_than_the_window_has_no_boxes(weak, shape):
    boxes = weak.detect(np.random.default_rng(0).random(shape), min_neighbors=1)
    assert (boxes.shape, boxes.dtype) == ((0, 4), np.int64)


def test_an_image_as_large_as_the_window_is_searched(detector):
    assert detector.detect(WINDOWS[0], min_neighbors=1).tolist() == [[0, 0, 11, 14]]


def test_blank_pixels_hold_no_object(weak):
    assert len(weak.detect(np.full((50, 50), 7), min_neighbors=1, min_contrast=0)) == 0
    assert weak.decision_function(np.ones((1, *SHAPE))) < 0


def test_the_scan_agrees_with_the_forest_where_its_integral_wraps(weak):
    image = read_image(clutter(np.random.default_rng(3), 700, 421))
    assert image.sum() > 2**32
    found = find_windows(image, weak._cascade, np.ones(1), 0.0, 2)
    scores = np.zeros(np.subtract(image.shape, SHAPE) + 1)
    scores[found[:, 1].astype(int), found[:, 0].astype(int)] = found[:, 4]

    rows = [0, 1, *range(290, 320), len(scores) - 1]  # two bands meet among them
    windows = sliding_window_view(image, SHAPE)[rows].reshape(-1, *SHAPE)
    scored = weak._cascade.score(windows, 1)
    expected = scored.scores * (scored.margins > 0)
    assert np.count_nonzero(expected) > 50
    assert np.count_nonzero(np.abs(scores[rows].ravel() - expected) > 1e-4) <= 2  # by rounding


@pytest.mark.parametrize(("old", "new"), [(2, 1), (3, 2), (5, 3)])
def test_shrinking_averages_over_areas(old, new):
    image = read_image(np.random.default_rng(0).random((30, 60)))
    fine = np.kron(image, np.ones((new, new)))
    expected = fine.reshape(len(fine) // old, old, -1, old).mean(axis=(1, 3))
    assert_allclose(search._resized(image, old / new, 0, expected.shape), expected, atol=0.6)


def test_overlaps_merge_and_lone_or_nested_boxes_go():
    group = [(100 + shift, 100, 40, 40, 1) for shift in (-2, 0, 2)]
    nested, lone = [(110, 110, 10, 10, 9)] * 2, [(300, 0, 20, 20, 9)]
    beside = [(140, 100, 40, 40, 1)] * 2
    boxes = merge(np.array(lone + beside + nested + group, float), 2)
    assert boxes.tolist() == [[100, 100, 40, 40], [140, 100, 40, 40]]


def test_threads_change_nothing(detector):
    threaded = fit(n_jobs=3)
    assert threaded.__getstate__()["arrays"] == detector.__getstate__()["arrays"]
    assert_array_equal(threaded.detect(IMAGE), detector.detect(IMAGE))


@pytest.mark.parametrize(
    ("rows", "backgrounds"),
    [
        (slice(None), None),
        (slice(None), [np.zeros((50, 50)), np.ones((3, 3, 3), np.uint8)]),
        (slice(60), BACKGROUNDS),
        ([0, 100], BACKGROUNDS),
        ([0, 1, 2, 100, 101, 102], [BACKGROUNDS[0][:20, :20]]),
    ],
)
def test_little_to_learn_from(rows, backgrounds):
    assert area_under_roc(fit(WINDOWS[rows], IS_OBJECT[rows], backgrounds)) > 0.9


def test_blank_training_windows_and_signed_labels():
    windows = WINDOWS.copy()
    windows[::5] = 0.3
    assert area_under_roc(fit(windows, 2 * IS_OBJECT - 1)) > 0.99


def test_a_first_stage_that_falls_short_warns():
    with pytest.warns(ConvergenceWarning, match="first stage passes"):
        detector = fit(WINDOWS[~IS_OBJECT], np.arange(60) < 30, max_stumps=2)
    assert detector.stages_["n_stumps"].tolist() == [2]


def test_a_later_stage_that_falls_short_is_the_last():
    with_objects = [scene([(x, 20, 1.5) for x in range(0, 140, 20)], (60, 160))[0]]
    stages = fit(backgrounds=with_objects, max_stumps=10, false_alarm_rate=0.2).stages_
    assert stages["false_alarm_rate"][:-1].max() <= 0.2 < stages["false_alarm_rate"][-1]
    assert stages["detection_rate"].min() >= 0.97


def test_progress_bar(capsys):
    fit(verbose=1, max_stages=2)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"windows": WINDOWS[0]}, ValueError, r"\(count, height, width\)"),
        ({"windows": WINDOWS[:, :1]}, ValueError, "at least 2 pixels"),
        ({"windows": np.ones((120, 65, 64))}, ValueError, "Resize them"),
        ({"windows": WINDOWS * np.nan}, ValueError, "finite"),
        ({"windows": [WINDOWS[0], WINDOWS[0, 1:]]}, ValueError, "differ in size"),
        ({"windows": WINDOWS * 0}, ValueError, "not blank"),
        ({"is_object": IS_OBJECT[1:]}, ValueError, "each of the 120 windows"),
        ({"is_object": np.arange(120)}, ValueError, "True or 1"),
        ({"is_object": np.zeros(120)}, ValueError, "at least one"),
        ({"is_object": np.ones(120), "backgrounds": []}, ValueError, "nothing to tell"),
        ({"backgrounds": IMAGE}, TypeError, "list of images"),
        ({"backgrounds": [IMAGE, IMAGE[0]]}, ValueError, r"backgrounds\[1\] must have shape"),
        ({"detection_rate": 1.5}, ValueError, "detection_rate must be"),
    ],
)
def test_bad_training_input(arguments, error, message):
    with pytest.raises(error, match=message):
        fit(**arguments)


@pytest.mark.parametrize(
    ("image", "options", "error", "message"),
    [
        (IMAGE[0], {}, ValueError, "must have shape"),
        (np.ones((3, 40, 40)), {}, ValueError, "must have shape"),
        (np.where(IMAGE > 1, np.inf, IMAGE), {}, ValueError, "has inf at"),
        (IMAGE * 1j, {}, TypeError, "real numbers"),
        ("photo.png", {}, TypeError, "Read the file"),
        (None, {}, TypeError, "NoneType"),
        (IMAGE, {"scale_step": 1}, ValueError, "scale_step"),
        (IMAGE, {"min_size": 1}, ValueError, "min_size"),
        (IMAGE, {"min_size": (20, 20)}, ValueError, "min_size"),
        (IMAGE, {"max_size": 5}, ValueError, "max_size"),
        (IMAGE, {"min_neighbors": 0}, ValueError, "min_neighbors"),
    ],
)
def test_bad_detection_input(detector, image, options, error, message):
    with pytest.raises(error, match=message):
        detector.detect(image, **options)


def test_wrong_windows_and_no_fit(detector):
    with pytest.raises(ValueError, match=r"\(count, 14, 11\), as at fit"):
        detector.decision_function(np.ones((2, 11, 14)))
    with pytest.raises(NotFittedError):
        clone(detector).detect(IMAGE)


def test_saved_pickled_and_copied_detectors_are_whole(weak, tmp_path):
    weak.save(tmp_path / "a")
    for twin in fastboost.load(tmp_path / "a"), pickle.loads(pickle.dumps(weak)), copy.copy(weak):
        assert twin.get_params() == weak.get_params()
        np.testing.assert_equal(twin.stages_, weak.stages_)
        assert_array_equal(twin.decision_function(WINDOWS), weak.decision_function(WINDOWS))
        assert_array_equal(twin.detect(IMAGE), weak.detect(IMAGE))


def test_a_fresh_process_loads_it_with_no_optional_package(detector, tmp_path):
    detector.save(tmp_path / "a")
    program = (
        "import sys, fastboost; print(fastboost.load(sys.argv[1]).window_shape_,"
        "{'matplotlib', 'skimage'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a"], text=True)
    assert output.strip() == "(14, 11) set()"


@pytest.mark.parametrize("name", ["shape", "features", "ends"])
@pytest.mark.parametrize("value", [-1, 1.5, 4000, 1e300, np.nan])
@pytest.mark.parametrize("place", [0, -1])
def test_a_damaged_file_is_refused(weak, tmp_path, name, value, place):
    weak.save(tmp_path / "a")
    state = read_state(tmp_path / "a")
    values = np.frombuffer(state["arrays"][f"extra.{name}"], "<f8").copy()
    values[place] = value
    state["arrays"][f"extra.{name}"] = values.tobytes()
    write_state(state, tmp_path / "a")
    with pytest.raises(ValueError, match="damaged"):
        fastboost.load(tmp_path / "a")


def test_feature_display_draws_each_cell(weak):
    display = FeatureDisplay.from_estimator(weak, WINDOWS[IS_OBJECT], top=3)
    for ax, (kind, *box) in zip(display.ax_, weak.features_[:3], strict=True):
        assert len(ax.patches) == (2, 2, 3, 3, 4)[kind]
        first, last = ax.patches[0].get_bbox(), ax.patches[-1].get_bbox()
        assert [*first.min, *(last.max - first.min)] == box


def test_box_display_draws_what_is_detected(detector):
    display = BoxDisplay.from_estimator(detector, np.dstack([IMAGE] * 3), min_size=18)
    drawn = [patch.get_bbox().bounds for patch in display.ax_.patches]
    assert_finds(np.array(drawn), BOXES[1:])
