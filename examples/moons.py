"""Watch AdaBoost separate two moons, round by round: python examples/moons.py [--output PNG]

Needs matplotlib.
"""

import argparse

from sklearn.datasets import make_moons

from fastboost import AdaBoostClassifier
from fastboost.plotting import RoundDisplay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="moons.png")
arguments = parser.parse_args()

X, y = make_moons(120, noise=0.15, random_state=0)
X_test, y_test = make_moons(2000, noise=0.15, random_state=1)
model = AdaBoostClassifier(n_estimators=100).fit(X, y)

rounds = [1, 2, 3, 4, 5, 10, 30, 100]
accuracies = list(model.staged_score(X_test, y_test))
for round_ in rounds:
    print(f"Round {round_:3}: test error {1 - accuracies[round_ - 1]:.3f}")

RoundDisplay.from_estimator(model, X, y, rounds=rounds).figure_.savefig(arguments.output)
print(f"Wrote {arguments.output}")
