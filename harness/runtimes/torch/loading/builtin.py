"""Models that the harness can train. A package offers one under the `harness.models` entry point."""

from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Literal

ENTRY_POINT = "harness.models"
DEFAULT = "forgecnn"


@dataclass(frozen=True)
class TrainingRecipe:
    epochs: int
    batch: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    augment: str  # "module:function" from a batch of inputs to a varied one


@dataclass(frozen=True)
class Builtin:
    build: str  # "module:class"; the module has `fit_scaling(mean, std)`
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    recipe: TrainingRecipe
    normalize: Literal["unit", "raw"]
    value_range: tuple[float, float]
    ink: bool = False  # it knows bright signs on black, so a drawing is made into one
    embedded_data: str | None = None  # "module:function" that returns inputs and labels
    embedded_data_name: str = ""


def builtin_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT).names)


def find_builtin(name: str) -> Builtin | None:
    return next((point.load() for point in entry_points(group=ENTRY_POINT, name=name.lower())), None)
