"""A forest's nodes as columns of a table."""

from typing import Any

import numpy as np

from fastboost.explain.grids import decoded
from fastboost.model.model import Model


def node_columns(model: Model) -> dict[str, Any]:
    """Arrays and lists, with a row for each node. What does not apply is -1, NaN or None."""
    forest, flat = model.forest, model.forest.trees
    nodes, values, roots, first_output = flat.nodes, flat.values, flat.roots, flat.first_output
    trees = np.repeat(np.arange(forest.n_trees), np.diff(roots))
    is_split, parents = nodes["left"] > 0, forest.parents()
    depths, above = (parents >= 0).astype(np.int64), parents
    while (has_above := above >= 0).any():  # each turn doubles the distance that is counted
        depths, above = depths + depths[above] * has_above, np.where(has_above, above[above], -1)

    levels: list[Any] = [None] * len(nodes)
    for k, column in model.schema.columns.items():
        if column.levels is not None:
            names = decoded(np.arange(len(column.levels), dtype=np.float64), column)
            for node in np.flatnonzero(is_split & (nodes["feature"] == k)).tolist():
                levels[node] = names[forest.left_levels(node)].tolist()

    leaves = np.where(is_split[:, None], np.nan, values)
    owners = model.classes if model.classes is not None else range(values.shape[1])
    labels = ["value"] if values.shape[1] == 1 else [f"value_{owner}" for owner in owners]
    features = np.array([*model.feature_names, None], object)
    return {
        "tree": trees,
        "node": np.arange(len(nodes)) - roots[trees],
        "depth": depths,
        "parent": np.where(parents < 0, -1, parents - roots[trees]),
        "left": np.where(is_split, nodes["left"], -1),
        "right": np.where(is_split, nodes["left"] + 1, -1),
        "feature": features[np.where(is_split, nodes["feature"], -1)].tolist(),
        "threshold": np.where(is_split & (nodes["n_words"] == 0), nodes["threshold"], np.nan),
        "levels": levels,
        "missing_left": nodes["missing_left"] & is_split,
        "gain": np.where(is_split, nodes["gain"], np.nan),
        "n_rows": nodes["n_rows"].copy(),
        "output": first_output[trees],
        **dict(zip(labels, leaves.T, strict=True)),
    }
