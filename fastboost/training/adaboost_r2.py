"""AdaBoost.R2 (Drucker, 1997): the model is the weighted median of its learners."""

import math
from collections.abc import Callable

import numpy as np

from fastboost.data.sample import Sample
from fastboost.kernels.stumps import TIE
from fastboost.kernels.weak_fits import ROW_LOSSES, lighten, weigh_errors
from fastboost.model.forest import Forest, weighted_medians
from fastboost.records import Floats
from fastboost.training.adaboost import History, Settings, history_of
from fastboost.training.weak_learners import Learners

_ROUNDING = 1e-13  # of the targets' range


def boost(
    learners: Learners,
    samples: list[Sample],
    loss: str,
    settings: Settings,
    after_round: Callable[..., None],
) -> tuple[Forest, History]:
    targets, kind = np.array(samples[0].targets), ROW_LOSSES.index(loss)
    weights, losses = samples[0].row_weights / samples[0].total_weight, np.empty(len(targets))
    negligible = _ROUNDING * np.ptp(targets) + 2 * np.spacing(np.abs(targets).max())
    rounds: list[dict[str, float]] = []
    held_out: list[Floats] = []
    with learners.team:
        while len(rounds) < settings.n_rounds:
            epsilon, largest = weigh_errors(learners.fit(weights), targets, weights, kind, losses)
            is_perfect = largest <= negligible
            epsilon *= not is_perfect
            if epsilon >= 0.5 and rounds:
                break
            if is_perfect or epsilon >= 0.5:  # it decides alone
                alpha = sum(done["alpha"] for done in rounds) + 0.5
            else:
                alpha = settings.learning_rate * math.log((1 - epsilon) / max(epsilon, TIE)) / 2
                lighten(losses, 2 * alpha, weights)
            rounds.append({"epsilon": epsilon, "alpha": alpha})
            if len(samples) > 1:
                held_out.append(learners.predict_held_out())
                rounds[-1]["validation_loss"] = _loss(held_out, rounds, samples[1], settings)
            after_round(**rounds[-1])
            is_stalled = settings.stopping and settings.stopping.ends_with(rounds)
            if is_perfect or epsilon >= 0.5 or is_stalled:
                break
    history = history_of(rounds, settings.stopping)
    return learners.model().first_rounds(len(history["alpha"])).weighed(history["alpha"]), history


def _loss(
    answers: list[Floats], rounds: list[dict[str, float]], sample: Sample, settings: Settings
) -> float:
    """Half the squared error, as in gradient boosting."""
    votes = np.array([figures["alpha"] for figures in rounds])
    medians = weighted_medians(np.column_stack(answers), votes, settings.n_threads)
    return float(np.average((medians - sample.targets) ** 2, weights=sample.weights)) / 2
