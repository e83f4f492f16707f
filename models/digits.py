"""The 1,797 digits that ship inside scikit-learn. They are the rows of the UCI test file."""

from sklearn.datasets import load_digits

from harness.arrays import Arrays


def embedded_digits() -> Arrays:
    digits = load_digits()
    return {"x": digits.data, "labels": digits.target}
