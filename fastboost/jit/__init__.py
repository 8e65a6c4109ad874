"""The one compile and thread policy. Nothing else imports Numba."""

from fastboost.jit.compiler import compiled_methods, inner, kernel
from fastboost.jit.memory import aligned_zeros
from fastboost.jit.pinned import Pinned
from fastboost.jit.team import Board, Team, parallel
from fastboost.jit.threads import map_threads, thread_count

__all__ = [
    "Board",
    "Pinned",
    "Team",
    "aligned_zeros",
    "compiled_methods",
    "inner",
    "kernel",
    "map_threads",
    "parallel",
    "thread_count",
]
