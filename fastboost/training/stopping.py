"""Early stopping, and the validation rows that it watches."""

from dataclasses import dataclass

import numpy as np

from fastboost.records import Array, Ints


@dataclass
class Stopping:
    """Stop after `patience` rounds in a row that do not beat the best loss by more than `tol`."""

    patience: int
    tol: float | None  # None scales it to the loss, for targets in small units
    _to_beat: float = np.inf
    _waited: int = 0

    def should_stop(self, loss: float) -> bool:
        """Take the next loss, starting with that of the initial scores."""
        if self.tol is None:
            self.tol = 1e-7 * min(loss, 1.0)
        if loss < self._to_beat:
            self._to_beat, self._waited = loss - self.tol, 0
        else:
            self._waited += 1
        return self._waited >= self.patience


def split_off(strata: Array, size: float, seed: int) -> tuple[Ints, Ints]:
    """Return training and validation rows, with each stratum divided in proportion.

    `size` is the number of validation rows. Each stratum keeps a row for training.
    """
    counts = np.bincount(strata)
    quotas = np.diff(np.round(np.cumsum(counts) * size / len(strata)), prepend=0)
    quotas = np.minimum(quotas, counts - 1)
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held_out = np.empty(len(strata), np.bool_)
    held_out[by_stratum] = np.arange(len(strata)) < np.repeat(
        counts.cumsum() - counts + quotas, counts
    )
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
