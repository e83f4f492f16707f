"""What is known of a model before it sees any data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.core import Precision
from harness.core.options import OutputKind
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.builtin import Builtin


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None  # of one sample; a name stands for a free size
    required: bool = True

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or any(isinstance(size, str) for size in self.shape):
            return None
        return tuple(map(int, self.shape))

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or len(shape) != len(self.shape):
            return self.shape is None
        return all(isinstance(want, str) or want == got for want, got in zip(self.shape, shape, strict=True))


@dataclass
class Facts:
    inputs: list[InputSpec]  # empty where `forward` takes only *args
    fingerprint: str = ""
    weight_bytes: int = 0
    fixed_batch: int | None = None
    classes: list[str] | None = None
    pretrained_classes: bool = False  # its classes need not be the data's
    normalize: Literal["unit", "raw"] | None = None
    value_range: tuple[float, float] | None = None
    processor: str | None = None  # a folder with its tokenizer or image processor
    takes_text: bool = False
    output_kinds: dict[str, OutputKind] = field(default_factory=dict)
    precision: Precision = "fp32"


@dataclass(frozen=True)
class NamedModel:
    """What MODEL names. Nothing is loaded yet."""

    label: str  # as the user named it
    identity: str  # the same from any working folder
    name: str  # of its output folders
    module: ModuleSource | None = None
    onnx: Path | None = None
    builtin: Builtin | None = None
    live: bool = False
