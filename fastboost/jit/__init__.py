"""The one compile and thread policy. Nothing else imports Numba."""

from fastboost.jit.compiler import compiled_methods, inner, kernel, shared, takes_two_numbers
from fastboost.jit.memory import aligned_zeros, matrix_at
from fastboost.jit.record_list import RecordList
from fastboost.jit.threads import (
    JobSlots,
    Span,
    ThreadPool,
    is_dismissed,
    map_brief,
    map_threads,
    parallel,
    spans,
    thread_count,
)

__all__ = [
    "JobSlots",
    "RecordList",
    "Span",
    "ThreadPool",
    "aligned_zeros",
    "compiled_methods",
    "inner",
    "is_dismissed",
    "kernel",
    "map_brief",
    "map_threads",
    "matrix_at",
    "parallel",
    "shared",
    "spans",
    "takes_two_numbers",
    "thread_count",
]
