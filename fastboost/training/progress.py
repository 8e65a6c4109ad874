"""A progress bar, in a terminal or a notebook."""

from typing import Self


class Progress:
    """Shows nothing unless `verbose`. Use it in a `with` block."""

    def __init__(self, verbose: int, n_rounds: int, done: int = 0, unit: str = "round") -> None:
        self._bar = None
        if verbose:
            from tqdm.auto import tqdm  # slow to import, and it warns in some notebooks

            self._bar = tqdm(total=n_rounds, initial=done, unit=unit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __call__(self, **figures: float) -> None:
        """Count one round."""
        if self._bar is not None:
            self._bar.set_postfix({name: f"{value:.5g}" for name, value in figures.items()}, False)
            self._bar.update()
