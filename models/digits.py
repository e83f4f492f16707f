"""The 1,797 digits that ship inside scikit-learn. They are the rows of the UCI test file."""

from importlib.metadata import distribution

import numpy as np

from harness.core.arrays import Arrays

FILE = "sklearn/datasets/data/digits.csv.gz"  # what load_digits reads; importing that takes most of a second


def embedded_digits() -> Arrays:
    rows = np.loadtxt(str(distribution("scikit-learn").locate_file(FILE)), delimiter=",")
    return {"x": rows[:, :-1], "labels": rows[:, -1].astype(np.int64)}
