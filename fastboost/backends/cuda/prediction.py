"""Batch prediction on the GPU: a thread takes a row down every tree."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.backends.cuda.layout import for_chunks
from fastboost.data.inputs import Input
from fastboost.data.source import NUMBER_TYPES, Source
from fastboost.data.table import Table
from fastboost.features.base import FeatureTransform
from fastboost.jit.gpu import address_of, to_gpu, to_host, xp
from fastboost.jit.gpu.launch import GpuKernel, gpu_kernel
from fastboost.jit.gpu.threads import grid_stride
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.model.predict.walk import child_for
from fastboost.model.trees import Trees


def scores_on_gpu(model: Model, X: Any, offset: Any, n_threads: int, caller: str) -> Floats:
    """As `Model.scores`."""
    table, base = model.schema.encode(Input(X), caller), model.forest.base
    offsets, scores = model.offsets(offset, table.n_rows), xp.empty((table.n_rows, len(base)))
    scores[:] = to_gpu(base if offsets is None else base + offsets)
    add_trees_on_gpu(model.forest, table, scores, n_threads, model.transforms)
    return to_host(scores)


def add_trees_on_gpu(
    forest: Forest,
    table: Table,
    scores: Floats,
    n_threads: int,
    transforms: Sequence[FeatureTransform] = (),
) -> None:
    """Add to the GPU's `scores[row, output]`."""
    trees, records = to_gpu(forest.trees), [to_gpu(transform.record) for transform in transforms]

    def add_chunk(start: int, values: Array) -> None:
        n_rows, features = values.shape[1], [values]
        for transform, record in zip(transforms, records, strict=True):
            features.append(xp.empty((len(transform), n_rows), np.float32))
            compute = transform_on_gpu(type(transform).compute)
            compute(n_rows, record, _source_of(values), features[-1])
        values = xp.concatenate(features) if transforms else values
        _add_trees(n_rows, trees, values, scores[start : start + n_rows])

    for_chunks(table, add_chunk, n_threads)


@cache
def transform_on_gpu(compute: Any) -> GpuKernel:
    """The processor's kernel, with a thread for each row."""

    def run(record: Any, source: Source, out: Array) -> None:
        for row in grid_stride(out.shape[1]):
            compute(record, source, (row, row + 1), out)

    run.__module__, run.__qualname__ = compute.__module__, f"{compute.__qualname__}.gpu"
    return GpuKernel(run)


def _source_of(values: Array) -> Source:
    features, nothing = np.arange(len(values)), np.empty(0, np.int64)
    addresses = address_of(values) + features * values.shape[1] * values.itemsize
    strides = np.full_like(features, values.itemsize)
    types = np.full_like(features, NUMBER_TYPES.index(values.dtype))
    no_entries = nothing, np.empty(0, np.int32), np.empty(0)
    return to_gpu(Source(addresses, strides, types, nothing, *no_entries))


@gpu_kernel()
def _add_trees(trees: Trees, values: Array, scores: Floats) -> None:
    for row in grid_stride(len(scores)):
        for tree in range(len(trees.first_output)):
            root = at = trees.roots[tree]
            while trees.nodes[at].left:
                node = trees.nodes[at]
                at = root + child_for(trees, node, np.float64(values[node.feature, row]))
            for output in range(trees.values.shape[1]):
                scores[row, trees.first_output[tree] + output] += trees.values[at, output]
