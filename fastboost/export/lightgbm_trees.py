"""Trees in LightGBM's model text. A leaf holds one value, so a vector takes a tree for each."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from fastboost.export.layout import Layout
from fastboost.export.lightgbm_columns import CODES_PER_WORD, Coding
from fastboost.model.forest import Forest
from fastboost.records import Array, Bools, Floats, Ints

_CATEGORICAL, _MISSING_LEFT, _NAN_IS_MISSING = 1, 2, 8  # the bits of a decision type
_FOR_ZERO = 1e-300  # lleaves refuses a threshold of 0, and LightGBM reads nothing between the two


def tree_texts(forest: Forest, coded: dict[int, Coding], outputs: range) -> Iterator[str]:
    """One for each of these in turn. As in LightGBM's own, an output's first holds its base."""
    layout = Layout(forest)
    values = _with_inner_means(layout)
    by_output: dict[int, list[str]] = {output: [] for output in outputs}
    for first_output, (shape, splits, leaves) in zip(
        forest.trees.first_output, _shapes(layout, coded), strict=True
    ):
        both = zip(values[splits].T, values[leaves].T, strict=True)
        for output, (inner, outer) in enumerate(both, first_output):
            if output not in outputs:
                continue
            base = 0.0 if by_output[output] else forest.base[output]
            by_output[output].append(
                f"{shape}leaf_value={_listed(outer + base)}\n"
                f"internal_value={_listed(inner + base, '%g')}\nis_linear=0\nshrinkage=1\n"
            )
    return chain.from_iterable(zip(*by_output.values(), strict=True))


def _shapes(layout: Layout, coded: dict[int, Coding]) -> Iterator[tuple[str, Ints, Ints]]:
    """For each tree, the lines that its outputs share, its splits and its leaves."""
    nodes, roots, splits, leaves = (
        layout.trees.nodes,
        layout.trees.roots,
        layout.splits,
        layout.leaves,
    )
    first_split, first_leaf = np.searchsorted(splits, roots), np.searchsorted(leaves, roots)
    numbers = np.empty(len(nodes), np.int64)  # within a tree; a leaf's is complemented
    numbers[splits] = np.arange(len(splits)) - first_split[layout.tree_of[splits]]
    numbers[leaves] = ~(np.arange(len(leaves)) - first_leaf[layout.tree_of[leaves]])

    by_level = nodes["n_words"] > 0
    # LightGBM sends missing and unseen levels right, so a split that sends them left is mirrored.
    mirrored = by_level & nodes["missing_left"]
    sets = _level_sets(layout, np.flatnonzero(by_level), coded)
    types = (
        np.where(by_level, _CATEGORICAL, _MISSING_LEFT * nodes["missing_left"]) | _NAN_IS_MISSING
    )

    for tree in range(len(roots) - 1):
        inner = splits[first_split[tree] : first_split[tree + 1]]
        outer = leaves[first_leaf[tree] : first_leaf[tree + 1]]
        own_sets = [next(sets) for _ in range(by_level[inner].sum())]
        thresholds = nodes["threshold"][inner].astype(object)
        thresholds[thresholds == 0] = _FOR_ZERO
        thresholds[by_level[inner]] = range(len(own_sets))
        leaf_rows, inner_rows = _listed(nodes["n_rows"][outer]), _listed(nodes["n_rows"][inner])
        lines = {
            "num_leaves": len(outer),
            "num_cat": len(own_sets),
            "split_feature": _listed(nodes["feature"][inner]),
            "split_gain": _listed(nodes["gain"][inner], "%g"),
            "threshold": _listed(thresholds),
            "decision_type": _listed(types[inner]),
            "left_child": _listed(numbers[layout.left[inner] + mirrored[inner]]),
            "right_child": _listed(numbers[layout.left[inner] + ~mirrored[inner]]),
            "leaf_weight": leaf_rows,
            "leaf_count": leaf_rows,
            "internal_weight": inner_rows,
            "internal_count": inner_rows,
        }
        if own_sets:
            lines["cat_boundaries"] = _listed(np.cumsum([0, *map(len, own_sets)]))
            lines["cat_threshold"] = _listed(np.concatenate(own_sets))
        yield "".join(f"{key}={text}\n" for key, text in lines.items()), inner, outer


def _level_sets(layout: Layout, splits: Ints, coded: dict[int, Coding]) -> Iterator[Array]:
    """For each split, 32-bit words with the codes that go the other way from missing values."""
    levels, first = layout.level_sets(splits)
    known: dict[int, Bools] = {}
    for feature, coding in coded.items():
        n_words = coding.codes.max(initial=0) // CODES_PER_WORD + 1
        known[feature] = np.isin(np.arange(n_words * CODES_PER_WORD), coding.codes)
    described = layout.trees.nodes[["feature", "missing_left"]][splits].tolist()
    for k, (feature, mirrored) in enumerate(described):
        bits = known[feature] & mirrored
        bits[coded[feature].codes[levels[first[k] : first[k + 1]]]] = not mirrored
        words = np.packbits(bits, bitorder="little").view("<u4")
        yield words[: words.nonzero()[0].max(initial=0) + 1]


def _with_inner_means(layout: Layout) -> Floats:
    """[node, output], where a split has the mean of its training rows' leaves."""
    values, n_rows = layout.trees.values.copy(), layout.trees.nodes["n_rows"]
    for splits in reversed(layout.splits_by_depth()):
        left = layout.left[splits]
        share = (n_rows[left] / np.maximum(n_rows[splits], 1))[:, None]
        values[splits] = share * values[left] + (1 - share) * values[left + 1]
    return values


def _listed(items: Array, form: str = "%r") -> str:
    return " ".join([form] * len(items)) % tuple(items.tolist())
