"""What a model is for, and how a variant does at it."""

from typing import Literal

from pydantic import BaseModel

from harness.core.options import TaskName

Activation = Literal["softmax", "sigmoid", "none"]


class TaskSpec(BaseModel):
    """All that turns a file's outputs into answers."""

    name: TaskName
    origin: str  # what said so
    outputs: list[str]  # those that it reads
    activation: Activation = "none"  # from them to probabilities or a score
    classes: list[str] | None = None  # for `transcribe`, the text of each token
    layout: str | None = None  # how `detect` finds its boxes, and how `embed` pools tokens
    ignore_label: int | None = None


class TaskMetric(BaseModel):
    """Without labels, it compares answers, so the reference's is perfect."""

    name: str
    reference: float
    value: float
    low: float  # with `high`, a paired 95% interval: the reference's figure, plus that of the change
    high: float
    labelled: bool
    is_share: bool = True


class SampleChange(BaseModel):
    place: str
    reference: str  # its answer, in a few words
    answer: str
    sqnr_db: float
