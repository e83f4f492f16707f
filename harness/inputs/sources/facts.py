"""What is known of a model before it sees any data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.core import Precision
from harness.core.options import OutputKind, TaskName
from harness.records import Activation
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.builtin import Builtin
from harness.tasks.preprocessing.audio import AudioSteps
from harness.tasks.preprocessing.pictures import PictureSteps
from harness.tasks.preprocessing.text import TextSteps


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None  # of one sample; a name stands for a free size
    required: bool = True
    batch_axis: int | None = 0
    keys: tuple[str | int, ...] | None = None  # of a map

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or any(isinstance(size, str) for size in self.shape):
            return None
        return tuple(map(int, self.shape))

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or len(shape) != len(self.shape):
            return self.shape is None
        return all(isinstance(want, str) or want == got for want, got in zip(self.shape, shape, strict=True))


@dataclass(frozen=True)
class Processors:
    """What a hub model does to each kind of sample. The inputs have transformers' names."""

    place: str
    text: TextSteps | None = None
    pictures: PictureSteps | None = None
    audio: AudioSteps | None = None
    takes_pictures: bool = False  # without `pictures`, only its own library can prepare them
    vocabulary: list[str] | None = None  # for speech: the text of each token
    pooling: str | None = None  # for a file that gives a vector for each token
    problem: str | None = None  # why one of them is missing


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
    ink: bool = False  # its pictures are bright signs on black
    processors: Processors | None = None
    task: TaskName | None = None
    activation: Activation | None = None
    one_score: bool = False  # the data tells whether it ranks, decides or measures
    missing_weights: list[str] = field(default_factory=list)
    takes_containers: bool = False  # a parameter of `forward` may be a dict or a list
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
