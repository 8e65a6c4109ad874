"""Draw AdaBoost's errors on a Parquet table: python examples/five_curves.py FILE [TARGET]

Rows marked in an `is_test` column are held out, or else a random quarter. Needs matplotlib, pandas
and PyArrow.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from fastboost import AdaBoostClassifier
from fastboost.plotting import AdaBoostErrorDisplay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("target", nargs="?", default="target")
parser.add_argument("--output", default="five_curves.png")
arguments = parser.parse_args()

table = pd.read_parquet(arguments.file)
if arguments.target not in table:
    parser.error(f"{arguments.file} has no column {arguments.target!r}; name the label's column")
if "is_test" in table:
    is_test = table.pop("is_test").astype(bool)
    train, test = table[~is_test], table[is_test]
else:
    train, test = train_test_split(table, random_state=0)
y, y_test = train.pop(arguments.target), test.pop(arguments.target)

model = AdaBoostClassifier(n_estimators=500).fit(train, y)
curves = AdaBoostErrorDisplay.from_estimator(model, train, y, X_test=test, y_test=y_test)
for round_ in sorted({0, curves.test_error.argmin(), len(curves.bound) - 1}):
    print(
        f"Round {round_ + 1:3}: bound {curves.bound[round_]:.3g}, training error "
        f"{curves.train_error[round_]:.3f}, test error {curves.test_error[round_]:.3f}"
    )

curves.ax_.set_title(f"AdaBoost with stumps on {arguments.file.stem}", parse_math=False)
curves.figure_.savefig(arguments.output)
print(f"Wrote {arguments.output}")
