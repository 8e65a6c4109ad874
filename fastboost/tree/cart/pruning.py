"""Minimal cost-complexity pruning (Breiman et al., 1984), from the gains of a tree's splits."""

import heapq

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.model.trees import Trees

_TIE = 1e-9


def prices(nodes: Array) -> Floats:
    """For each node, the price of a leaf from which its split no longer pays; 0 for a leaf.

    A split stands or falls with those below it that gain more on average. So the group of
    splits with the highest mean gain joins its parent's group, unless that one is settled.
    """
    left, gains, sizes = nodes["left"].tolist(), nodes["gain"].tolist(), [1] * len(nodes)
    splits = np.flatnonzero(nodes["left"]).tolist()
    parent = {child: node for node in splits for child in (left[node], left[node] + 1)}
    group, settled = list(range(len(nodes))), {}
    queue = [(-gains[node], -node, 1) for node in splits]  # of equals, the deeper comes first
    heapq.heapify(queue)

    def head_of(node: int) -> int:
        while group[node] != node:
            group[node] = node = group[group[node]]
        return node

    while queue:
        mean, node, size = heapq.heappop(queue)
        if size != sizes[node := -node]:
            continue
        if node == 0 or (head := head_of(parent[node])) in settled:
            settled[node] = -mean
        else:
            group[node] = head
            gains[head], sizes[head] = gains[head] + gains[node], sizes[head] + size
            heapq.heappush(queue, (-gains[head] / sizes[head], -head, sizes[head]))
    return np.array([settled.get(head_of(node), 0.0) for node in range(len(nodes))])


def path(nodes: Array, root_impurity: float) -> tuple[Floats, Floats]:
    """Each price at which the tree shrinks, from 0 up, and the impurity of its leaves there."""
    alphas, steps = np.unique(prices(nodes), return_inverse=True)
    kept_gains = np.bincount(steps, nodes["gain"])[:0:-1].cumsum()[::-1]
    return alphas, np.maximum(root_impurity - np.append(kept_gains, 0), 0)


def pruned(tree: Trees, alpha: float) -> Trees:
    stays_split, nodes = prices(tree.nodes) > alpha * (1 + _TIE), tree.nodes.copy()
    children = nodes["left"][stays_split]
    kept = np.zeros(len(nodes), np.bool_)
    kept[np.concatenate([[0], children, children + 1])] = True
    nodes[~stays_split] = 0
    nodes["n_rows"] = tree.nodes["n_rows"]
    nodes["left"][stays_split] = (kept.cumsum() - 1)[children]
    roots = np.array([0, kept.sum()])
    return tree._replace(nodes=nodes[kept], values=tree.values[kept], roots=roots)
