import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import haar_like_feature
from skimage.transform import integral_image

from fastboost import AdaBoostClassifier
from fastboost.boosting.adaboost import AdaBoostSettings, boost_classes
from fastboost.vision import KINDS, haar_features, haar_values, integral_images, normalize_contrast
from fastboost.vision.training import HaarStumps, Labelled

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("side", "count"), [(24, 162_336), (19, 63_960), (2, 7), (1, 0)])
def test_number_of_features(side, count):
    features = haar_features(side, side)
    assert features.shape == np.unique(features, axis=0).shape == (count, 5)


@pytest.mark.parametrize("shape", [(19, 7, 7), (2, 5, 9), (16, 8, 3)])
def test_values_and_order_are_scikit_images(shape):
    windows = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    integrals = [integral_image(window.astype(np.int64)) for window in windows]
    expected = [haar_like_feature(one, 0, 0, shape[2], shape[1], KINDS) for one in integrals]
    assert_array_equal(integral_images(windows), integrals)
    assert_array_equal(haar_values(windows, haar_features(*shape[1:])), expected)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1e-200, 0), (1e308, 0), (255, -1e6)])
def test_contrast_is_normalised_from_any_range(gain, offset):
    windows = np.random.default_rng(0).uniform(-1, 1, (3, 4, 5))
    expected = [(window - window.mean()) / window.std() for window in windows]
    assert_allclose(normalize_contrast(windows * gain + offset), expected, atol=1e-9)


def test_a_constant_window_is_normalised_to_zero_and_left_alone():
    windows = np.full((2, 3, 3), 0.1)
    assert not normalize_contrast(windows).any()
    assert (windows == 0.1).all()


@pytest.mark.parametrize(
    "feature",
    [
        (5, 0, 0, 2, 1),
        (0, -1, 0, 2, 1),
        (0, 5, 0, 2, 1),
        (0, 0, 0, 3, 1),
        (0, 0, 0, 0, 1),
        (1, 0, 3, 1, 2),
        (0, 0.5, 0, 2, 1),
        (0, np.nan, 0, 2, 1),
        (0, 2**62, 0, 2**62, 1),
    ],
)
def test_a_feature_outside_the_window_is_refused(feature):
    with pytest.raises(ValueError, match="not a feature of a window 4 high and 6 wide"):
        haar_values(np.zeros((1, 4, 6)), [feature])


def test_stumps_on_computed_features_are_those_on_the_whole_table():
    generator, features = np.random.default_rng(0), haar_features(6, 7)
    windows = generator.integers(-9, 9, (300, 6, 7)).astype(float)
    labels = (windows[:, 2:4].sum(axis=(1, 2)) > generator.normal(0, 9, 300)).astype(np.int64)
    voters = HaarStumps([Labelled(windows, labels)] * 2, features, 20, 1)
    forest, _ = boost_classes(voters, [voters.train], 2, AdaBoostSettings(20, 1, 1))

    X = haar_values(windows, features)
    whole = AdaBoostClassifier(n_estimators=20).fit(X, labels)
    assert_allclose(forest.scores(voters.train.table, 1), whole._scores(X))
    assert set(voters.chosen) == set(np.flatnonzero(whole.feature_importances_))
