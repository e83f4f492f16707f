"""Seeded, stratified splits that do not depend on the order of the rows."""

import math
from dataclasses import dataclass

import numpy as np

from harness.core import Array, InputError
from harness.inputs.data.samples import Samples, Split, digest
from harness.records import DataSummary

TEST_SHARE, VALIDATION_SHARE = 0.2, 0.15
FEWEST_SAMPLES = 3  # one for each split
FEWEST_LEFT = 20


@dataclass
class Splits:
    train: Split
    validation: Split
    test: Split
    summary: DataSummary


def _set_aside(rows: Array, labels: Array | None, share: float) -> tuple[Array, Array]:
    """The rest and the share, from rows in random order. Each class gives its part, to the nearest row."""
    by_class = np.arange(len(rows))
    if labels is not None and labels.ndim == 1:
        by_class = np.argsort(labels[rows], kind="stable")
    count = math.ceil(round(share * len(rows), 6))
    chosen = np.zeros(len(rows), bool)
    chosen[by_class[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]] = True
    return rows[~chosen], rows[chosen]


class _Source:
    def __init__(self, samples: Samples, seed: int) -> None:
        self.samples, self.identities = samples, samples.identities()
        canonical = np.argsort(np.array(self.identities, "S16"), kind="stable")
        self.rows = np.random.default_rng(seed).permutation(canonical)

    def split(self, rows: Array) -> Split:
        labels = () if self.samples.labels is None else (self.samples.labels[rows],)
        content = b"".join(self.identities[row] for row in rows)
        # The first sample as the model gets it stands for the preprocessing.
        prepared = self.samples.read(rows[:1]).values() if len(rows) else ()
        return Split(self.samples, rows, digest(content, *labels, *prepared).hex())


def make_splits(data: Samples | None, test_data: Samples | None, seed: int) -> Splits:
    nothing = np.zeros(0, int)
    given = _Source(data, seed) if data is not None else None
    tested = _Source(test_data, seed) if test_data is not None else given
    assert tested is not None
    train, validation, test = nothing, nothing, tested.rows
    if given is not None:
        if len(given.rows) < FEWEST_SAMPLES:
            raise InputError(
                f"{given.samples.source} has {len(given.rows)} samples; splitting needs {FEWEST_SAMPLES}"
            )
        train = given.rows
        if test_data is None:
            train, test = _set_aside(train, given.samples.labels, TEST_SHARE)
        train, validation = _set_aside(train, given.samples.labels, VALIDATION_SHARE)
    given = given or tested
    seen = {given.identities[row] for row in np.concatenate([train, validation])}
    unseen = np.array([row for row in test if tested.identities[row] not in seen], int)
    duplicates = len(test) - len(unseen)
    if len(unseen) < min(FEWEST_LEFT, len(test) / 2):
        raise InputError(
            f"{duplicates} of the {len(test)} test samples from {tested.samples.source} also occur in "
            f"training ({given.samples.source}), which leaves too few to score"
        )
    summary = DataSummary(
        source=given.samples.source,
        test_source=test_data.source if test_data is not None else None,
        train=len(train),
        validation=len(validation),
        test=len(unseen),
        test_duplicates=duplicates,
        labelled=tested.samples.labels is not None,
        classes=tested.samples.classes,
        preprocessing=tested.samples.preprocessing,
        notes=list(dict.fromkeys(given.samples.notes + tested.samples.notes)),
    )
    return Splits(given.split(train), given.split(validation), tested.split(unseen), summary)
