"""AdaBoost's passes over all rows, for learners other than exact stumps."""

from fastboost.jit import inner, kernel
from fastboost.jit.simd import add_in_any_order, float_bits, float_of_bits
from fastboost.kernels.elementary import exp
from fastboost.records import Array, Floats

ROW_LOSSES = "linear", "square", "exponential"  # of a row's error as a share of the largest
N_COPIES = 4  # of each leaf's sums, lest neighbouring rows wait on each other


@kernel
def weigh_classes(leaves: Array, labels: Array, weights: Floats, sums: Floats) -> None:
    """Add to `sums[copy, leaf, class]`."""
    for row in range(len(weights)):
        sums[row % N_COPIES, leaves[row], labels[row]] += weights[row]


@kernel
def weigh_targets(leaves: Array, targets: Floats, weights: Floats, sums: Floats) -> None:
    """Add to `sums[copy, leaf, (weight, weighted target)]`."""
    for row in range(len(weights)):
        sums[row % N_COPIES, leaves[row], 0] += weights[row]
        sums[row % N_COPIES, leaves[row], 1] += weights[row] * targets[row]


@kernel
def look_up(values: Array, leaves: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = values[leaves[row]]


@kernel
def weigh_errors(
    answers: Floats, targets: Floats, weights: Floats, kind: int, losses: Floats
) -> tuple[float, float]:
    """Write each row's loss. Return their weighted sum, and the largest error."""
    top, total = 0, 0.0
    for row in range(len(losses)):
        top = max(top, float_bits(abs(answers[row] - targets[row])))
    unit = 1 / max(float_of_bits(top), 1e-300)
    for row in range(len(losses)):
        losses[row] = _row_loss(abs(answers[row] - targets[row]) * unit, kind)
        total = add_in_any_order(total, weights[row] * losses[row])
    return total, float_of_bits(top)


@inner
def _row_loss(share: float, kind: int) -> float:
    return share if kind == 0 else share * share if kind == 1 else 1 - exp(-share)


@kernel
def lighten(losses: Floats, vote: float, weights: Floats) -> None:
    """Multiply the weights by exp(vote * (loss - 1)), and make them sum to 1."""
    total = 0.0
    for row in range(len(weights)):
        weights[row] *= exp(max(vote * (losses[row] - 1), -600.0))
        total = add_in_any_order(total, weights[row])
    for row in range(len(weights)):
        weights[row] *= 1 / total
