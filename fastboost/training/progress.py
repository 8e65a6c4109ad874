"""What a fit prints when asked to."""

import math


class Progress:
    """Prints nothing at `verbose=0`, about ten rounds at 1, and every round above that."""

    def __init__(self, verbose: int, n_rounds: int) -> None:
        self._n_rounds = n_rounds
        self._every = 0 if not verbose else max(1, n_rounds // 10) if verbose == 1 else 1

    def __call__(self, round_: int, **figures: float) -> None:
        if self._every and round_ % self._every == 0:
            known = [
                f"{name}={value:.5g}" for name, value in figures.items() if not math.isnan(value)
            ]
            print(f"[{round_}/{self._n_rounds}]", *known, flush=True)
