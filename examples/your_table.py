"""Fit both classifiers to a Parquet table as it is: python examples/your_table.py FILE [TARGET]

Rows marked in an `is_test` column are held out, or else a random quarter. Needs pandas and PyArrow.
"""

import argparse
import time

import pandas as pd
from sklearn.model_selection import train_test_split

from fastboost import AdaBoostClassifier, GradientBoostingClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file")
parser.add_argument("target", nargs="?", default="target")
arguments = parser.parse_args()

table = pd.read_parquet(arguments.file)
if "is_test" in table:
    is_test = table.pop("is_test").astype(bool)
    train, test = table[~is_test], table[is_test]
else:
    train, test = train_test_split(table, random_state=0)

for model in AdaBoostClassifier(n_estimators=500), GradientBoostingClassifier():
    start = time.perf_counter()
    model.fit(train.drop(columns=arguments.target), train[arguments.target])
    seconds = time.perf_counter() - start
    error = 1 - model.score(test, test[arguments.target])
    print(f"{model}: test error {error:.4f}, fit in {seconds:.2f} s with any compilation")
