"""reports/NAME/training.json."""

from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from harness.records.base import Stored
from harness.records.model import DataSummary


class Epoch(BaseModel):
    epoch: int
    train_loss: float
    validation_loss: float
    validation_accuracy: float


class Training(Stored):
    """What `train` returns."""

    file_name: ClassVar[str] = "training.json"
    model: str
    seed: int
    checkpoint: Path
    data: DataSummary
    chosen_epoch: int
    validation_accuracy: float
    accuracy: float  # on the test split
    confusion: list[list[int]]  # a row for each true class
    curve: list[Epoch]
