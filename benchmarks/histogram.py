"""The histogram loop in processor cycles a cell, on one thread."""

import timeit
from functools import partial

import numpy as np

from fastboost.backends.cpu.histogram import FIRST_MEMBER_CELL, add_rows
from fastboost.backends.cpu.layout import FeatureGroups
from fastboost.jit import aligned_zeros, kernel
from fastboost.tree.params import FixedPoint

_N_ROWS = 500_000
_MULTIPLY_CYCLES = 3  # on x86-64


@partial(kernel, cache=False)
def _add(groups, rows, derivatives, cells):
    add_rows(groups, 0, rows, derivatives, FixedPoint(1e6, 1e6, 20), cells)


@partial(kernel, cache=False)
def _square_repeatedly(x, times):
    for _ in range(times):
        x *= x
    return x


def _seconds(*call):
    return min(timeit.repeat(partial(*call), number=1, repeat=9))


def main():
    rng, cells = np.random.default_rng(0), aligned_zeros((2 * FIRST_MEMBER_CELL,), np.int64)
    cycle = _seconds(_square_repeatedly, 3, 10**7) / 10**7 / _MULTIPLY_CYCLES
    print(f"{1e-9 / cycle:.1f} GHz\n{'features':>8}{'bins':>6}{'all rows':>10}{'one in ten':>12}")
    for width, n_bins in (8, 255), (28, 255), (56, 255), (56, 32):
        codes = rng.integers(n_bins, size=(1, _N_ROWS * width), dtype=np.uint8)
        groups = FeatureGroups(codes, np.array([0, width]), *[None] * 5)
        cycles = []
        for share in 1, 0.1:
            rows = np.flatnonzero(rng.random(_N_ROWS) < share).astype(np.uint32)
            seconds = _seconds(_add, groups, rows, rng.random(2 * _N_ROWS), cells)
            cycles.append(seconds / cycle / len(rows) / width)
        print(f"{width:8}{n_bins:6}{cycles[0]:10.2f}{cycles[1]:12.2f}")


if __name__ == "__main__":
    main()
