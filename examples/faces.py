"""Train a face detector on scikit-image's 100 faces, and mark its astronaut photograph.

Needs matplotlib and scikit-image. It writes faces.png.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from fastboost.vision import CascadeDetector
from fastboost.vision.plotting import BoxDisplay, FeatureDisplay

windows, is_face = data.lfw_subset(), np.arange(200) < 100
windows, is_face = np.concatenate([windows, windows[:, :, ::-1]]), np.tile(is_face, 2)  # mirrored
names = "brick", "clock", "coffee", "coins", "gravel", "rocket", "text"
backgrounds = [getattr(data, name)() for name in names]

# So few faces make a weak detector; a few thousand make a good one.
# Each stage draws 3,000 of the window's 190,736 features, so that this takes seconds.
detector = CascadeDetector(max_features=3000, detection_rate=0.97, random_state=0, verbose=1)
detector.fit(windows, is_face, backgrounds=backgrounds)
print("Stumps in each stage:", detector.stages_["n_stumps"])

left, right = plt.figure(figsize=(10, 5), layout="constrained").subfigures(1, 2)
FeatureDisplay.from_estimator(detector, windows[is_face], top=9, ax=left.subplots(3, 3))
display = BoxDisplay.from_estimator(detector, data.astronaut(), ax=right.subplots())
print("Boxes as (x, y, width, height):", display.boxes.tolist())
plt.savefig("faces.png")
