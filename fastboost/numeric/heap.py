"""Take levels in order of a key, paying only for as many as are taken."""

from fastboost.arrays import Ints
from fastboost.jit import inner, shared
from fastboost.jit.simd import as_int, float_bits

_LEVEL_BITS = (1 << 16) - 1


@inner
def ordered_bits(value: float) -> int:
    """An integer that sorts as the float does."""
    bits = float_bits(value + 0.0)  # -0.0 becomes 0.0
    return bits ^ ((bits >> 63) & (2**63 - 1))


@inner
def entry(key: float, level: int) -> int:
    """Keys that agree in 36 bits go by level, so that rounding does not order equal ones."""
    return ((ordered_bits(key) + _LEVEL_BITS // 3) & ~_LEVEL_BITS) | level


@inner
def level_of(item: int) -> int:
    return item & _LEVEL_BITS


@inner
def heapify(heap: Ints) -> None:
    for node in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, node)


@inner
def pop(heap: Ints) -> int:
    """Move the least entry to the end, out of the heap that remains, and return its level."""
    heap[0], heap[-1] = heap[-1], heap[0]
    _sink(heap[:-1], as_int(0))
    return level_of(heap[-1])


@inner
def push(heap: Ints, item: int) -> None:
    """Add an item, to a heap whose last place is free."""
    node = len(heap) - 1
    while node and heap[(node - 1) >> 1] > item:
        heap[node], node = heap[(node - 1) >> 1], (node - 1) >> 1
    heap[node] = item


@shared
def _sink(heap: Ints, node: int) -> None:
    while 2 * node + 1 < len(heap):
        child = 2 * node + 1
        child += heap[min(child + 1, len(heap) - 1)] < heap[child]
        if heap[node] <= heap[child]:
            return
        heap[node], heap[child], node = heap[child], heap[node], child
