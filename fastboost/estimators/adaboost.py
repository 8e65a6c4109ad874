"""What AdaBoost's classifier and regressor share."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import learn_schema
from fastboost.data.sketch import RowSketch
from fastboost.data.targets import read_weights
from fastboost.estimators import parameters as p
from fastboost.estimators.explaining import Explainable
from fastboost.estimators.learner import compiled_shape
from fastboost.estimators.members import Stump, WeakTree
from fastboost.estimators.reading import scale_weights
from fastboost.estimators.validation import split_off
from fastboost.model.committee import Committee
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats
from fastboost.training.adaboost import History, Settings
from fastboost.training.foreign import ForeignLearners, weight_argument
from fastboost.training.progress import Progress
from fastboost.training.stopping import Stopping
from fastboost.training.weak_learners import Learners, Resampled
from fastboost.training.weak_trees import Shape, WeakTrees

PARAMETERS = """
    n_estimators : int, default=50
        The most rounds. A perfect learner, or a useless one, ends the fit sooner.
    learning_rate : float, default=1.0
        Scales each vote, before the rows are reweighted.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation rows stop improving, and keep the best round. "auto" does so
        only if `fit` is given `X_val`.
    validation_fraction : float or int, default=0.1
        The share or number of rows to set aside when stopping early without `X_val`.
    n_iter_no_change : int, default=20
    categorical_features : "from_dtype", None, or list of names, indices or booleans
        Numeric columns to treat as unordered levels. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds the resampling, the validation split and each copy of `estimator`.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    estimators_ : list
        Each round's learner.
    estimator_errors_ : ndarray
        Each learner's weighted error, on all rows.
    estimator_weights_ : ndarray
        Each learner's vote, as in scikit-learn: twice the history's `alpha`."""


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoost(Explainable):
    estimator: Any = field(default=None, kw_only=False)
    n_estimators: int = 50
    learning_rate: float = 1.0
    max_depth: int
    resample: bool
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20
    categorical_features: Any = "from_dtype"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    _history_names = frozenset({"epsilon", "alpha"})
    _rules: ClassVar[dict[str, p.Rule]] = {
        "max_depth": p.integer(1, 16),
        "resample": p.BOOLEAN,
        "early_stopping": p.BOOLEAN | p.one_of("auto"),
        "validation_fraction": p.PART | p.integer(1),
        "n_iter_no_change": p.integer(1),
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to a frame, an array or a sparse matrix. A weight acts as a repeat count.

        Validation rows are scored after each round, and early stopping watches them.
        """
        self._check_parameters()
        shape, opened = self._shape(), Input(X)
        classes, targets = self._read_targets(y, opened.n_rows, "y", None)
        weights = scale_weights(read_weights(sample_weight, opened.n_rows, "sample_weight"))
        schema, table = learn_schema(opened, self.categorical_features, weights.kept, not shape)
        samples = [weights.sample(table, targets)]

        has_validation = any(given is not None for given in (X_val, y_val, sample_weight_val))
        stops = has_validation if self.early_stopping == "auto" else bool(self.early_stopping)
        resamples = bool(self.resample) or not (shape or weight_argument(self.estimator))
        seed = self._draw_seed(resamples or not shape or (stops and not has_validation))
        sketches = [RowSketch.of(samples[0])]
        if not stops:
            self._warn_unused("this fit does not stop early", "n_iter_no_change")
        if has_validation or not stops:
            self._warn_unused("this fit sets no rows aside", "validation_fraction")
        if resamples and not self.resample:
            self._warn_unused("the estimator takes no weights", "resample")
        if not shape:
            self._refuse_beside_estimator("categorical_features")
        if has_validation:
            opened = Input.for_validation(X_val)
            targets = self._read_targets(y_val, opened.n_rows, "y_val", classes)[1]
            given = read_weights(sample_weight_val, opened.n_rows, "sample_weight_val")
            table = schema.encode(opened, type(self).__name__, not shape)
            samples.append(scale_weights(given).sample(table, targets))
            sketches += [RowSketch.of(samples[1])] if stops else []
        elif stops:
            samples = split_off(samples[0], self.validation_fraction, classes is not None, seed)

        stopping = Stopping(self.n_iter_no_change, 0.0) if stops else None
        rate, n_threads = float(self.learning_rate), self._n_threads
        settings = Settings(self.n_estimators, rate, resamples, stopping, seed, n_threads)
        with Progress(self.verbose, self.n_estimators) as progress:
            forest, link, history = self._boost(samples, classes, settings, progress)
        self._model = Fitted(schema, forest, link, classes, history, {}).having_seen(sketches)
        return self

    @property
    def estimators_(self) -> list[Any]:
        forest = self._fitted.forest
        if isinstance(forest, Committee):
            return list(forest.learners)
        are_stumps = np.diff(forest.trees.roots).max() <= 3
        return [(Stump if are_stumps else WeakTree)(self._fitted, k) for k in range(forest.n_trees)]

    @property
    def estimator_errors_(self) -> Floats:
        return self._fitted.history["epsilon"].copy()

    @property
    def estimator_weights_(self) -> Floats:
        return 2 * self._fitted.history["alpha"]

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[Array | None, Array]:
        """The classes, learned unless they are given, and the targets."""
        raise NotImplementedError

    def _boost(
        self, samples: list[Sample], classes: Array | None, settings: Settings, progress: Progress
    ) -> tuple[Forest, str, History]:
        """The model, its link and its history."""
        raise NotImplementedError

    def _shape(self) -> Shape | None:
        """That of the trees, or None if the learner is foreign."""
        if self.estimator is None:
            return Shape(int(self.max_depth))
        self._refuse_beside_estimator("max_depth", "criterion")
        return compiled_shape(self.estimator)

    def _learners(
        self, samples: list[Sample], classes: Array | None, settings: Settings
    ) -> Learners:
        learners: Learners
        if shape := self._shape():
            n_classes = 0 if classes is None else len(classes)
            learners = WeakTrees(samples, n_classes, shape, settings.n_threads)
        else:
            repeats, seed = settings.resamples, settings.seed
            learners = ForeignLearners(self.estimator, samples, classes, repeats, seed)
        n_rows = samples[0].table.n_rows
        return Resampled(learners, n_rows, settings.seed) if settings.resamples else learners
