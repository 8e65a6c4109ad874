"""The one compile and thread policy. Nothing else imports Numba."""

from fastboost.jit.compiler import compiled_methods, inner, kernel
from fastboost.jit.team import Team, parallel
from fastboost.jit.threads import map_threads, thread_count

__all__ = [
    "Team",
    "compiled_methods",
    "inner",
    "kernel",
    "map_threads",
    "parallel",
    "thread_count",
]
