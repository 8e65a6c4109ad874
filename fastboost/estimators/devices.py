"""The `device` parameter. Nothing of the GPU's is imported until one is asked for."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

from fastboost.data.card_arrays import is_on_card
from fastboost.data.inputs import Input
from fastboost.data.targets import read_offsets
from fastboost.estimators import parameters as p
from fastboost.estimators.base import ForestEstimator
from fastboost.records import Floats

DEVICE = """
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit, and to predict large batches. A machine without a GPU still predicts."""

_FEWEST_CARD_ROWS = 2**16  # of a table on the host; the processor is done with fewer sooner


@dataclass(kw_only=True, eq=False, repr=False)
class OnDevice(ForestEstimator):
    device: str = "cpu"

    def _lacking_on_card(self) -> dict[str, bool]:
        """The options that a GPU does not offer, and whether each is in use."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        super()._check_parameters()
        p.one_of("cpu", "cuda").check("device", self.device)
        if self.device == "cpu":
            return
        for option, is_used in self._lacking_on_card().items():
            if is_used:
                raise ValueError(f"device='cuda' does not offer {option}. Use device='cpu'.")
        if reason := why_no_card():
            raise RuntimeError(f"device='cuda' {reason}")

    def _scores(self, X: Any, offset: Any = None) -> Floats:
        if not self._predicts_on_card(X):
            return super()._scores(X, offset)
        from fastboost.cuda.prediction import scores_on_card

        self._check_offset(offset)
        forest, table = (
            self._fitted.forest,
            self._fitted.schema.encode(Input(X), type(self).__name__),
        )
        offsets = read_offsets(offset, table.n_rows, len(forest.base), "offset")
        return scores_on_card(forest, self._fitted.recipes, table, offsets, self._n_threads)

    def _predicts_on_card(self, X: Any) -> bool:
        """Either place gives the same bits."""
        if self.device != "cuda" or self._known is not None or self._is_foreign:
            return False
        is_large = (getattr(X, "shape", None) or (0,))[0] >= _FEWEST_CARD_ROWS
        return (is_on_card(X) or (is_large and not hasattr(X, "tocsr"))) and not why_no_card()


@cache
def why_no_card() -> str | None:
    install = (
        'In a checkout of fastboost, run pip install ".[cuda]", or ".[cuda12]" for CUDA 12 drivers.'
    )
    if not find_spec("numba_cuda"):
        return f"needs numba-cuda and CuPy. {install}"
    try:
        from fastboost.jit.gpu.machine import card

        card()
    except ImportError as error:
        return f"needs numba-cuda and CuPy ({error}). {install}"
    except RuntimeError as error:
        return f"needs an NVIDIA GPU and its driver, but none answers: {error}"
    return None
