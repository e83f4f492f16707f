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


def _chosen(total: int, labels: Array | None, share: float) -> Array:
    """Each class gives its part, to the nearest row."""
    by_class = np.arange(total)
    if labels is not None and labels.ndim == 1:
        by_class = np.argsort(labels, kind="stable")
    count = math.ceil(round(share * total, 6))
    chosen = np.zeros(total, bool)
    chosen[by_class[((np.arange(count) + 0.5) * total / count).astype(int)]] = True
    return chosen


class _Source:
    def __init__(self, samples: Samples, seed: int) -> None:
        self.samples, self.identities = samples, samples.identities()
        self.rows = np.random.default_rng(seed).permutation(np.argsort(self.identities, kind="stable"))
        self.annotated = samples.annotations.identity() if samples.annotations else b""

    def _turns(self, rows: Array) -> Array:
        """For each row, its group's place in the order in which they first come."""
        assert self.samples.groups is not None
        _, firsts, groups = np.unique(self.samples.groups[rows], return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[groups]

    def refuse_too_few(self) -> None:
        groups = self.samples.groups
        count, what = (
            (len(self.rows), "samples") if groups is None else (len(np.unique(groups)), "queries or groups")
        )
        if count < FEWEST_SAMPLES:
            raise InputError(f"{self.samples.source} has {count} {what}; splitting needs {FEWEST_SAMPLES}")

    def set_aside(self, rows: Array, share: float) -> tuple[Array, Array]:
        """The rest and the share, from rows in random order."""
        labels = self.samples.labels
        if self.samples.groups is None:
            chosen = _chosen(len(rows), None if labels is None else labels[rows], share)
        else:
            turns = self._turns(rows)
            chosen = _chosen(int(turns.max()) + 1, None, share)[turns]
        return rows[~chosen], rows[chosen]

    def split(self, rows: Array, judged: bool = True) -> Split:
        samples = self.samples
        if judged and samples.groups is not None:  # so that its first rows are whole groups too
            rows = rows[np.argsort(self._turns(rows), kind="stable")]
        known = [each[rows] for each in (samples.labels, samples.groups) if each is not None]
        # The first sample as the model gets it stands for the preprocessing.
        prepared = samples.read(rows[:1]).values() if len(rows) else ()
        return Split(samples, rows, digest(self.identities[rows], self.annotated, *known, *prepared).hex())


def make_splits(
    data: Samples | None, test_data: Samples | None, seed: int, validation_data: Samples | None = None
) -> Splits:
    given, validated, tested = (
        None if each is None else _Source(each, seed) for each in (data, validation_data, test_data)
    )
    train = validation = np.zeros(0, int)
    if given is not None:
        given.refuse_too_few()
        train = given.rows
    if tested is not None:
        test = tested.rows
    else:
        assert given is not None
        tested, (train, test) = given, given.set_aside(train, TEST_SHARE)
    if validated is not None:
        validation = validated.rows
    elif given is not None:
        train, validation = given.set_aside(train, VALIDATION_SHARE)
    given = given or tested
    validated = validated or given
    seen = np.concatenate([given.identities[train], validated.identities[validation]])
    unseen = test[~np.isin(tested.identities[test], seen)]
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
        labelled=tested.samples.is_labelled,
        classes=tested.samples.classes,
        columns=given.samples.table_columns,
        preprocessing=tested.samples.preprocessing,
        notes=list(dict.fromkeys(given.samples.notes + tested.samples.notes)),
    )
    return Splits(
        given.split(train, judged=False), validated.split(validation), tested.split(unseen), summary
    )
