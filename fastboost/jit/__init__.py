"""The one compile and thread policy. Nothing else imports Numba."""

from fastboost.jit.compiler import compiled_methods, inner, kernel, shared, takes_two_numbers
from fastboost.jit.memory import aligned_zeros, matrix_at
from fastboost.jit.pinned import Pinned
from fastboost.jit.team import Board, Team, is_dismissed, parallel
from fastboost.jit.threads import map_brief, map_threads, spans, thread_count

__all__ = [
    "Board",
    "Pinned",
    "Team",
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
