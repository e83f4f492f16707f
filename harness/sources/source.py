"""Where a PyTorch module comes from, in a form that can be sent to a worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ModuleSource:
    form: Literal["python", "pickle", "program", "torchscript", "hub"]
    location: str
    weights: Path | None = None
    seed: int = 0
    weights_key: str | None = None
