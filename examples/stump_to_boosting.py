"""A stump, AdaBoost and gradient boosting: python examples/stump_to_boosting.py [--output PNG]

Needs matplotlib.
"""

import argparse

import matplotlib.pyplot as plt
from matplotlib.colors import ListedColormap
from sklearn.datasets import make_circles
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import train_test_split

from fastboost import AdaBoostClassifier, DecisionTreeClassifier, GradientBoostingClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="stump_to_boosting.png")
arguments = parser.parse_args()

X, y = make_circles(3000, noise=0.17, factor=0.4, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=500, random_state=0)
models = {
    "One stump": DecisionTreeClassifier(max_depth=1),
    "AdaBoost, 100 stumps": AdaBoostClassifier(n_estimators=100),
    "Gradient boosting, 100 trees": GradientBoostingClassifier(max_leaf_nodes=4),
}

colors = ListedColormap(["C0", "C1"])
figure, axes = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    error = 1 - model.fit(X_train, y_train).score(X_test, y_test)
    print(f"{name}: test error {error:.3f}")
    DecisionBoundaryDisplay.from_estimator(
        model, X_train, response_method="predict", eps=0.1, cmap=colors, alpha=0.2, ax=ax
    )
    ax.scatter(*X_train.T, c=y_train, cmap=colors, s=10, linewidths=0)
    ax.set(title=f"{name}\ntest error {error:.3f}", xticks=[], yticks=[])

figure.savefig(arguments.output)
print(f"Wrote {arguments.output}")
