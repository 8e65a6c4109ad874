"""Shapley values against background rows, exactly.

A mixture of a row and a background row reaches a leaf if it takes each feature of the path from
one that is inside its last edge. With a features that only the row can give and c that only the
background row can, the leaf's value over (a + c choose a) is shared among the a, and taken from
the c. Background rows that are inside the same edges form a group, and are credited together.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Ints
from fastboost.data.source import Source
from fastboost.explain.routes import Block, Routes, last_edges, load_rows, part_rows
from fastboost.jit import Span, inner, kernel, shared
from fastboost.jit.simd import as_int, count_bits
from fastboost.jit.simd.blocks import flags, load, multiply_add, store, where, width_of
from fastboost.model.trees import Trees

GROUP = np.dtype(
    [
        ("members", np.uint64),  # background rows
        ("rows", np.uint64),  # those that can get here when mixed with them
        ("n_outside", np.int64),  # the features that those must give
    ]
)


class BackgroundScratch(NamedTuple):
    block: Block
    background: Block
    path: Ints  # [depth]: the step there
    found: Ints  # for `last_edges`
    groups: Array  # [depth, WORD + 1] of GROUP
    n_groups: Ints  # [depth]
    portions: Array  # [a] of blocks: 1 / (a + c choose a)
    credits: Array  # [feature of the path] of blocks


@kernel
def add_against(
    trees: Trees,
    routes: Routes,
    source: Source,
    span: Span,
    part: tuple[Source, Span, Span],
    scratch: BackgroundScratch,
    out: Array,
) -> None:
    """Add to the blocks `out[block, slot, output]`, for a part: (background, its rows, trees)."""
    (background, (first, end), chosen), width = part, width_of(out)
    for start in range(span[0], span[1], width):
        load_rows(source, routes.features, start, min(start + width, span[1]), scratch.block)
        for other in range(first, end, WORD):
            stop = min(other + WORD, end)
            load_rows(background, routes.features, other, stop, scratch.background)
            everyone, scratch.n_groups[0] = scratch.groups[0, 0], 1
            everyone.members, everyone.rows = scratch.background.inside[0], scratch.block.inside[0]
            for tree in range(chosen[0], chosen[1]):
                _add_tree(trees, routes, tree, scratch, out[(start - span[0]) // width])


@inner
def _add_tree(
    trees: Trees, routes: Routes, tree: int, scratch: BackgroundScratch, out: Array
) -> None:
    steps, root = routes.steps, trees.roots[tree]
    for at in range(routes.first_step[tree], routes.first_step[tree + 1]):
        step = steps[np.uint64(at)]
        depth, node = step.edge >> 1, trees.nodes[np.uint64(root + step.node)]
        scratch.path[depth] = at
        if depth and not _regroup(steps[scratch.path[depth - 1]], as_int(step.edge), scratch):
            continue
        part_rows(trees, node, step, scratch.block)
        part_rows(trees, node, step, scratch.background)
        for side in range(2):
            child, edge = root + node.left + side, 2 * depth + 2 + side
            if trees.nodes[child].left == 0 and _regroup(step, edge, scratch):
                _credit(steps, edge, trees.values[child], trees.first_output[tree], scratch, out)


@inner
def _regroup(step: Any, edge: int, scratch: BackgroundScratch) -> int:
    """Take the groups down an edge that leaves this step; return how many still have rows."""
    depth, n_groups = np.uint64(edge >> 1), np.uint64(0)
    above, groups = scratch.groups[depth - np.uint64(1)], scratch.groups[depth]
    inside, rows_inside = scratch.background.inside[edge], scratch.block.inside[edge]
    were_inside = scratch.background.inside[step.earlier]
    for g in range(scratch.n_groups[depth - np.uint64(1)]):
        old, new = above[g], groups[n_groups]
        new.members, new.rows, new.n_outside = old.members & inside, old.rows, old.n_outside
        n_groups += np.uint64(new.members != 0)
        new = groups[n_groups]
        new.members, new.rows = old.members & ~inside, old.rows & rows_inside
        new.n_outside = old.n_outside + (old.members & were_inside != 0)
        n_groups += np.uint64((new.members != 0) & (new.rows != 0))
    scratch.n_groups[depth] = n_groups
    return as_int(n_groups)


@shared
def _credit(
    steps: Array,
    edge: int,
    values: Floats,
    first_output: int,
    scratch: BackgroundScratch,
    out: Array,
) -> None:
    n_found = last_edges(steps, scratch.path, edge, scratch.found)
    edges, portions, credits = scratch.found[0], scratch.portions, scratch.credits
    c = where(flags(out, np.uint64(0)), 0.0, 0.0)
    for j in range(n_found):
        c += where(flags(out, scratch.block.inside[np.uint64(edges[j])]), 0.0, 1.0)
        store(credits, j, 0.0)
    store(portions, 0, 1.0)
    n_portions, debit = 1, 0.0
    for g in range(scratch.n_groups[edge >> 1]):
        group = scratch.groups[edge >> 1, g]
        for a in range(n_portions, group.n_outside + 1):
            store(portions, a, load(portions, a - 1) * (a / (c + a)))
            n_portions += 1
        amount = load(portions, group.n_outside) * count_bits(group.members)
        amount = where(flags(out, group.rows), amount, 0.0)
        debit += amount
        each = 1 / max(group.n_outside, 1)
        for j in range(n_found):
            if group.members & scratch.background.inside[np.uint64(edges[j])] == 0:
                store(credits, j, multiply_add(each, amount, load(credits, j)))
    debit = debit / max(c, 1.0)
    for j in range(n_found):
        is_inside = flags(out, scratch.block.inside[np.uint64(edges[j])])
        credit = load(credits, j) - where(is_inside, 0.0, debit)
        for k in range(len(values)):
            at = scratch.found[1, j] * out.shape[1] + first_output + k
            store(out, at, multiply_add(values[k], credit, load(out, at)))
