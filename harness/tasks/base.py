"""What every task provides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from harness.core import Array, Arrays, InputError
from harness.core.options import OutputKind, TaskName
from harness.records import Activation, Parity, Prediction, TaskMetric, TaskSpec
from harness.tasks.preprocessing.text import TextSteps
from harness.tasks.recall import RecallTally


@dataclass(frozen=True)
class Batch:
    feed: Arrays
    labels: Any = None  # an array, or a list of what the task's `read_label` gave
    count: int = 0  # the rows past this only fill the batch
    origins: Sequence[Any] | None = None  # what the preprocessing says of each row
    groups: Array | None = None  # the query that each row belongs to
    places: Sequence[str] = ()


@dataclass(frozen=True)
class Clues:
    """What is known when a task is fitted to a model's outputs."""

    feed: Arrays  # a few samples, and their outputs, with the batch first
    outputs: Arrays
    is_probability: Callable[[Callable[[Arrays], Array]], bool]  # whether that part stays within 0 and 1
    labels: Array | None = None
    classes: list[str] | None = None
    kinds: dict[str, OutputKind] = field(default_factory=dict)  # from --output-kind
    activation: Activation | None = None  # from the model's configuration
    layout: str | None = None
    vocabulary: list[str] | None = None
    class_numbers: list[int] | None = None  # that the data gives its classes, where they are not 0, 1, 2
    ignore_label: int | None = None

    def shapes(self) -> str:
        return ", ".join(f"{name} {list(array.shape[1:])}" for name, array in self.outputs.items())


class Loss(NamedTuple):
    fact: str
    share: float  # which --max-drop bounds


class Judge:
    """Compares a variant's answers with the reference's, batch by batch."""

    recall: RecallTally | None = None
    is_smooth = False  # or else its figure counts answers, and so is noisy

    def __init__(self, task: Any) -> None:
        self.task = task

    def add(self, batch: Batch, reference: Arrays, output: Arrays) -> Array:
        """Returns how far each sample's answer has moved: 0 where it is the same."""
        raise NotImplementedError

    def metric(self) -> TaskMetric | None:
        """None where the samples gave nothing to judge."""
        raise NotImplementedError

    def share_lost(self, reference: float, value: float) -> float:
        return 1 - value / reference if reference else 0

    def losses(self) -> Iterator[Loss]:
        if metric := self.metric():
            before, after = (
                f"{n:.2%}" if metric.is_share else f"{n:.4g}" for n in (metric.reference, metric.value)
            )
            change = f"{'falls' if metric.value < metric.reference else 'rises'} from {before} to {after}"
            fact = f"{metric.name} {change if metric.labelled else f'is {after}'}"
            yield Loss(fact, self.share_lost(metric.reference, metric.value))

    def add_figures(self, parity: Parity) -> None:
        """Those beside the metric."""

    def guessing(self) -> str | None:
        """The reference's own figure, where it is too poor to show any loss."""
        return None


class Task:
    name: ClassVar[TaskName]
    kind: ClassVar[OutputKind] = "values"  # of the outputs that it reads
    label_headings: ClassVar[tuple[str, ...]] = ()  # beside `label`
    takes_pairs: ClassVar[bool] = False
    reads_windows: ClassVar[bool] = False  # of a long text, and keeps the answer with the best score
    by_channel: ClassVar[bool] = False  # each channel of its outputs has to keep its own signal too
    # For labels that are neither classes nor numbers: from a cell, the class names and the sample.
    read_label: ClassVar[Any] = None

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    @classmethod
    def text_steps(cls, steps: TextSteps) -> TextSteps:
        return steps

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        """The fields of its `TaskSpec`."""
        raise NotImplementedError

    def class_count(self, outputs: Arrays, labels: Array | None) -> int | None:
        """Where labels are class numbers."""
        return None

    def label_shape(self, outputs: Arrays) -> tuple[int, ...] | None:
        """Of one sample's, where labels are plain numbers."""
        return None

    def paired(self, reference: Arrays, output: Arrays) -> tuple[Arrays, Arrays]:
        """So that they can be compared value by value."""
        return reference, output

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        raise NotImplementedError

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        raise NotImplementedError

    def judge(self) -> Judge:
        raise NotImplementedError

    def class_name(self, index: int) -> str:
        classes = self.spec.classes or ()
        return classes[index] if index < len(classes) else str(index)

    @classmethod
    def only_output(cls, clues: Clues, fits: Callable[[Array], bool], what: str, *usual: str) -> str:
        """The one that fits. Among several, --output-kind or a usual name has to decide."""
        fitting = [name for name, a in clues.outputs.items() if a.dtype.kind == "f" and fits(a)]
        if not fitting:
            raise InputError(f"{cls.name} needs {what}, but the model gives {clues.shapes()}")
        for named in (
            fitting,
            [name for name in fitting if name in clues.kinds and clues.kinds[name] == cls.kind],
            [name for name in fitting if name not in clues.kinds],
            *([name for name in fitting if word in name.lower()] for word in usual),
        ):
            if len(named) == 1:
                return named[0]
        raise InputError(
            f"{' and '.join(fitting)} could each hold {what}; say which, as in "
            f"--output-kind {fitting[-1]}={cls.kind}"
        )


def is_a_row_each(array: Array) -> bool:
    return array.ndim > 0 and np.prod(array.shape[1:]) == max(array.shape[1:], default=1)


def as_table(array: Array) -> Array:
    return array.reshape(len(array), -1).astype(np.float64)
