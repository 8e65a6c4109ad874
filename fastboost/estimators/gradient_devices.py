"""Gradient boosting on the `device` that was asked for."""

from dataclasses import dataclass

from fastboost.estimators.devices import OnDevice
from fastboost.estimators.gradient import GradientBoosting
from fastboost.estimators.reading import Given, Training
from fastboost.jit import takes_two_numbers
from fastboost.losses import Loss
from fastboost.model.fitted import Fitted
from fastboost.records import Floats
from fastboost.training.newton_trees import Holder


@dataclass(kw_only=True, eq=False, repr=False)
class GradientOnDevice(OnDevice, GradientBoosting):
    def _lacking_on_card(self) -> dict[str, bool]:
        return {
            "estimator": self.estimator is not None,
            "line_search": bool(self.line_search),
            "a loss function, unless Numba compiles it for two numbers": callable(self.loss)
            and not takes_two_numbers(self.loss),
        }

    def _read_training(
        self, given: Given, earlier: Fitted | None
    ) -> tuple[Training, Loss, Floats | None]:
        training, loss, factors = super()._read_training(given, earlier)
        if self.device == "cuda":
            from fastboost.cuda.memory import bytes_for_rows, require_room
            from fastboost.cuda.scored import check_compiles

            if callable(self.loss) and loss.link == "softmax":
                raise ValueError("device='cuda' offers no loss function for over two classes.")
            if callable(self.loss):
                check_compiles(self.loss)
            table = training.sample.table
            require_room(bytes_for_rows(table.n_rows, table.n_features, loss))
        return training, loss, factors

    def _holder(self) -> Holder:
        if self.device == "cpu":
            return super()._holder()
        from fastboost.cuda.holder import CardHolder

        return CardHolder()
