"""The estimator: parameters, validation and fitted attributes."""

import math
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from fastboost import parameters as p
from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.boosting.callbacks import Progress
from fastboost.data.schema import Schema
from fastboost.estimators.base import Estimator, fitted_model, threads_of
from fastboost.model.model import FitRecord, Model
from fastboost.objectives.output import IDENTITY
from fastboost.parameters import check_parameters, draw_seed, parameter
from fastboost.vision.cascade import MAX_AREA, MIN_SIDE, Cascade
from fastboost.vision.features import normalize_contrast
from fastboost.vision.pixels import read_image, read_windows
from fastboost.vision.search import MIN_CONTRAST, find_windows, merge, scales_between
from fastboost.vision.training import CascadeSettings, Goal, train, usual_detection_rate

_RATES = "detection_rate", "false_alarm_rate"
_CASCADES = WeakKeyDictionary[Model, Cascade]()  # each is checked and laid out once
_SCALE_STEP = p.Rule("a number from 1.01 to 4", lambda v: p.POSITIVE.holds(v) and 1.01 <= v <= 4)


@dataclass(eq=False, repr=False)
class CascadeDetector(Estimator, public="fastboost.vision"):
    """Viola and Jones's detector: stages of AdaBoost stumps on Haar-like features.

    Parameters
    ----------
    max_stages : int, default=20
        The fit ends sooner if false alarms run out.
    detection_rate : "auto" or float, default="auto"
        The least share of the held-out objects reaching a stage that it must pass. "auto" is
        0.995 from 500 objects on, and falls to 0.97 for fewer.
    false_alarm_rate : float, default=0.3
        The greatest share of the held-out false alarms reaching a stage that it may pass.
    max_stumps : int, default=400
        In one stage. A stage that still passes too many false alarms with these is the last.
    max_windows : int, default=2500
        A stage trains on at most this many objects, and as many false alarms.
    max_features : int, default=200_000
        If the window has more features, as one above 25 x 25 does, each stage draws this many.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds the held-out windows, the jitter and the mining.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    window_shape_ : tuple
        (height, width).
    features_ : ndarray
        Each stump's feature, as a row of (kind, x, y, width, height).
    stages_ : dict
        Arrays with a value for each stage: `n_stumps`, `threshold`, and the `detection_rate`
        and `false_alarm_rate` on held-out windows.
    """

    max_stages: int = parameter(20, p.integer(1, 200))
    detection_rate: float | str = parameter("auto", p.SHARE | p.AUTO)
    false_alarm_rate: float = parameter(0.3, p.PART)
    max_stumps: int = parameter(400, p.integer(1, 10_000))
    max_windows: int = parameter(2500, p.integer(10))
    max_features: int = parameter(200_000, p.integer(1))

    _history_names = frozenset({"epsilon", "alpha"})

    def fit(self, windows: Any, is_object: Any, backgrounds: Any = None) -> Self:
        """Learn from grey (count, height, width) windows, and from images without the object."""
        check_parameters(self)
        windows = normalize_contrast(windows)
        _check_shape(*windows.shape[1:])
        labels, images = _read_labels(is_object, windows), _read_backgrounds(backgrounds)
        if labels.all() and not any(_has_windows(image, windows.shape[1:]) for image in images):
            raise ValueError(
                "There is nothing to tell the object from. Give windows without it, or "
                "backgrounds that are as large as the window and are not blank."
            )
        rate = self.detection_rate
        rate = usual_detection_rate(int(labels.sum())) if rate == "auto" else rate
        goal = Goal(float(rate), float(self.false_alarm_rate), int(self.max_stumps))
        sizes = int(self.max_windows), int(self.max_features)
        seed = draw_seed(self.random_state, True)
        settings = CascadeSettings(self.max_stages, goal, *sizes, seed, threads_of(self))
        with Progress(self.verbose, self.max_stages, unit="stage") as progress:
            stages = train(windows, labels, images, settings, progress)

        cascade = stages[-1].cascade
        history = {n: np.concatenate([s.history[n] for s in stages]) for n in ("epsilon", "alpha")}
        rates = {n: np.array([getattr(s.gate, n) for s in stages]) for n in _RATES}
        record = FitRecord(history, extras=cascade.extras() | rates)
        schema = Schema(cascade.forest.n_features, None, False, {})
        self._model = Model(schema, cascade.forest, IDENTITY, record=record)
        return self

    def decision_function(self, windows: Any) -> Floats:
        """A score for each window, which is above 0 if it passes every stage."""
        cascade = self._cascade
        return cascade.score(read_windows(windows, cascade.shape), threads_of(self)).margins

    def predict(self, windows: Any) -> Bools:
        """Whether each window passes every stage."""
        return self.decision_function(windows) > 0

    def detect(
        self,
        image: Any,
        *,
        scale_step: float = 1.1,
        min_size: float | None = None,
        max_size: float | None = None,
        min_neighbors: int = 5,
        min_contrast: float = MIN_CONTRAST,
    ) -> Ints:
        """Find the objects in a grey, RGB or RGBA image, as rows of (x, y, width, height).

        Parameters
        ----------
        scale_step : float, default=1.1
            The ratio of each size of box to the one before.
        min_size, max_size : float, default=None
            Bounds on a box's width in pixels. By default, the window's and the image's.
        min_neighbors : int, default=5
            The fewest overlapping windows that make a box. Boxes with more come first.
        min_contrast : float, default=0.01
            Skip windows whose standard deviation is at most this share of the image's range.
        """
        cascade, (height, width) = self._cascade, self._cascade.shape
        _SCALE_STEP.check("scale_step", scale_step)
        quarter = p.Rule(
            f"at least {width / 4:g}, a quarter of the window's width",
            lambda size: p.POSITIVE.holds(size) and size >= width / 4,
        )
        (quarter | p.NONE).check("min_size", min_size)
        (p.POSITIVE | p.NONE).check("max_size", max_size)
        p.integer(1).check("min_neighbors", min_neighbors)
        p.NON_NEGATIVE.check("min_contrast", min_contrast)
        grey, least, most = read_image(image), min_size or width, max_size or math.inf
        if most < least:
            raise ValueError(f"max_size must be at least min_size, {least}; got {max_size}.")
        largest = min(most / width, len(grey) / height, grey.shape[1] / width)
        scales = scales_between(float(least) / width, largest, float(scale_step))
        found = find_windows(grey, cascade, scales, float(min_contrast), threads_of(self))
        return merge(found, min_neighbors)

    @property
    def window_shape_(self) -> tuple[int, int]:
        return self._cascade.shape

    @property
    def features_(self) -> Ints:
        return self._cascade.features.copy()

    @property
    def stages_(self) -> dict[str, Array]:
        n_stumps, extras = np.diff(self._cascade.ends, prepend=0), self._model.record.extras
        rates = {name: extras[name].copy() for name in _RATES}
        return {"n_stumps": n_stumps, "threshold": self._cascade.thresholds.copy(), **rates}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = type(tags.input_tags)(two_d_array=False, three_d_array=True)
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not self.__sklearn_is_fitted__():
            return
        try:
            shape, extras = self._cascade.ends.shape, self._model.record.extras
            if any(extras[name].shape != shape for name in _RATES):
                raise ValueError("invalid rates")
        except (KeyError, ValueError) as error:
            del self._model
            raise ValueError(f"The model is damaged: {error!r}.") from error

    @property
    def _cascade(self) -> Cascade:
        if (model := fitted_model(self)) not in _CASCADES:
            _CASCADES[model] = Cascade.of_model(model)
        return _CASCADES[model]

    def apply(self, X: Any) -> Ints:
        """The leaf that each window ends in, as (windows, stumps)."""
        table = self._cascade.table(read_windows(X, self._cascade.shape))
        return self._model.forest.leaves(table, threads_of(self))


def _check_shape(height: int, width: int) -> None:
    if min(height, width) < MIN_SIDE or height * width > MAX_AREA:
        raise ValueError(
            f"Windows must be at least {MIN_SIDE} pixels each way and have at most {MAX_AREA:,} "
            f"in all; got {height} x {width}. Resize them to about 24 x 24: detect finds "
            "larger objects by shrinking the image."
        )


def _has_windows(image: Array, shape: tuple[int, ...]) -> bool:
    return len(image) >= shape[0] and image.shape[1] >= shape[1] and bool(image.any())


def _read_labels(is_object: Any, windows: Floats) -> Bools:
    labels = np.asarray(is_object)
    if labels.shape != (len(windows),):
        raise ValueError(
            f"is_object must have one value for each of the {len(windows)} windows; got shape "
            f"{labels.shape}."
        )
    if labels.dtype.kind not in "buif" or not np.isin(labels, (-1, 0, 1)).all():
        raise ValueError("is_object must hold True or 1 for the object, else False, 0 or -1.")
    if not windows[labels > 0].any():
        raise ValueError("is_object must mark at least one window that is not blank.")
    return labels > 0


def _read_backgrounds(backgrounds: Any) -> list[Array]:
    if backgrounds is None:
        return []
    is_one_image = isinstance(backgrounds, np.ndarray) and (
        backgrounds.ndim == 2 or (backgrounds.ndim == 3 and backgrounds.shape[2] <= 4)
    )
    if is_one_image or isinstance(backgrounds, str) or not np.iterable(backgrounds):
        raise TypeError("backgrounds must be a list of images. Pass one as [image].")
    return [read_image(image, f"backgrounds[{k}]") for k, image in enumerate(backgrounds)]
