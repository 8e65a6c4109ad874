"""Refuse a fit that the card has no room for, before it starts."""

from fastboost.jit.gpu.machine import free_bytes
from fastboost.losses import Loss

_SPARE_BYTES = 2**29  # for pieces of the table on their way, and the kernels' own
_LIST_BYTES = 16  # a row's place in three lists, and its leaf
_SORT_BYTES = 96


def bytes_for_rows(n_rows: int, n_features: int, loss: Loss) -> int:
    """Two copies of the bins, with the panels' padding; and each row's numbers."""
    cells = n_features + min(2 * n_features, n_features + 32)
    numbers = 1 + loss.task.n_targets + loss.n_scratch_rows + 3 * loss.n_outputs
    sorting = 0 if loss.leaf_quantiles is None else _SORT_BYTES
    return n_rows * (cells + 8 * numbers + _LIST_BYTES + sorting)


def require_room(n_bytes: int) -> None:
    if n_bytes + _SPARE_BYTES > (free := free_bytes()):
        raise MemoryError(
            f"This fit needs about {(n_bytes + _SPARE_BYTES) / 1e9:.1f} GB of the GPU's memory, "
            f"but {free / 1e9:.1f} GB is free. Use fewer rows, columns or leaves, or device='cpu'."
        )
