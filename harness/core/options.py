"""Every option's meaning, default and limits, for the command line, the Python functions and sweep plans."""

import codecs
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic import model_validator as validates_model

from harness.core import limits

OutputKind = Literal["logits", "embeddings", "values"]
TaskName = Literal[
    "classify", "multi-label", "regress", "embed", "rank", "tag", "answer", "segment", "detect", "transcribe"
]  # fmt: skip
Role = Literal["text", "text_pair", "image", "audio", "features", "label", "group"]
ANY_NAME = "*"  # stands for the one input, or for every output, where the user names none


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _named(separator: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if not isinstance(value, str):
            return value if isinstance(value, dict) else {ANY_NAME: value}
        parts = [part.rpartition("=") for part in value.split(separator) if part.strip()]
        return {name.strip() or ANY_NAME: setting.strip() for name, _, setting in parts}

    return parse


def _shape(value: Any) -> Any:
    if isinstance(value, str):
        sizes, _, dtype = value.partition(":")
        return {"sizes": re.findall(r"[^\s,xX×()\[\]]+", sizes), "dtype": dtype.strip() or None}
    return value if isinstance(value, dict | SampleShape) else {"sizes": _listed(value)}


def _roles(value: Any) -> Any:
    """`label=a+b` names two columns, and `label=` none."""
    if isinstance(value, str):
        if not all("=" in part for part in _listed(value)):
            raise ValueError("write each as PART=COLUMN, as in text=review,label=stars")
        parts = [part.split("=", 1) for part in _listed(value)]
        if len(dict(parts)) < len(parts):
            raise ValueError("names a part twice; join several columns with +, as in label=a+b")
        value = dict(parts)
    if not isinstance(value, dict):
        return value
    split = {role: names.split("+") if isinstance(names, str) else names for role, names in value.items()}
    return {_lower(role): [str(name).strip() for name in names if name] for role, names in split.items()}


def _json_object(value: Any) -> str:
    try:
        arguments = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ValueError("""must be a JSON object, as in '{"num_classes": 4}'""")
    return json.dumps(arguments)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("is not a text encoding; try cp1252, latin-1, utf-16 or shift-jis") from None
    return codecs.lookup(name).name


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def folder_name(label: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", label).strip(".-")[:100] or "model"


def _plain_name(name: str) -> str:
    if not name.strip() or name.startswith(".") or re.search(r"[/\\\x00-\x1f]", name) or len(name) > 100:
        raise ValueError("must be a plain folder name: up to 100 characters, no slash, no leading dot")
    return name


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("names a class twice")
    return names


class SampleShape(BaseModel, frozen=True):
    sizes: tuple[Annotated[int, Field(ge=1)], ...]
    dtype: Literal["float32", "int64", "int32", "uint8", "bool"] | None = None


Listed = BeforeValidator(_listed)
Lower = BeforeValidator(_lower)
NotEmpty = Field(min_length=1)
Count = Annotated[int, Field(ge=1, le=limits.BATCH)]
Counts = Annotated[list[Count], NotEmpty, Listed, AfterValidator(lambda counts: sorted(set(counts)))]
Length = Annotated[int, Field(ge=1, le=limits.SEQUENCE_LENGTH)]
Lengths = Annotated[list[Length], NotEmpty, Listed, AfterValidator(lambda lengths: sorted(set(lengths)))]
Shapes = Annotated[dict[str, Annotated[SampleShape, BeforeValidator(_shape)]], BeforeValidator(_named(";"))]
Kinds = Annotated[dict[str, Annotated[OutputKind, Lower]], BeforeValidator(_named(","))]
Names = Annotated[list[str], NotEmpty, Listed]


def _option(help_text: str, metavar: str = "", default: Any = None, **bounds: Any) -> Any:
    return Field(default, description=help_text, title=metavar, **bounds)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: Any = _option("Samples for training, calibration and validation.", "PATH")
    test_data: Any = _option("Samples for the reported accuracy and parity.", "PATH")
    weights: Path | None = _option("A state dict or checkpoint, or the index of its shards.", "FILE")
    weights_key: str | None = _option("The entry of the checkpoint to load, where it has several.", "KEY")
    model_args: Annotated[str, BeforeValidator(_json_object)] | None = _option(
        "Keyword arguments for the class or function that MODEL names.", "JSON"
    )
    task: Annotated[TaskName, Lower] | None = _option(
        "classify, multi-label, regress, embed, rank, tag, answer, segment, detect or transcribe.", "NAME"
    )
    columns: Annotated[dict[Role, list[str]], BeforeValidator(_roles)] | None = _option(
        "Which column of a table is the text, text_pair, image, audio, features, label or group.",
        "PART=COLUMN,...",
    )
    encoding: Annotated[str, AfterValidator(_encoding)] | None = _option(
        "The encoding of a text file that is not UTF-8.", "NAME"
    )
    input_shape: Shapes | None = _option(
        "One sample's shape: 3,224,224, or 'ids=16:int64;mask=16:bool' for several inputs.", "SHAPE"
    )
    normalize: Annotated[Literal["imagenet", "unit", "raw"], Lower] | None = _option(
        "How images are scaled: imagenet, unit (0 to 1) or raw (0 to 255).", "HOW"
    )
    mean: Annotated[list[float], NotEmpty, Listed] | None = _option(
        "Subtracted from each channel of a 0 to 1 image.", "R,G,B"
    )
    std: Annotated[list[Annotated[float, Field(gt=0)]], NotEmpty, Listed] | None = _option(
        "Divides each channel after --mean.", "R,G,B"
    )
    resize: int | None = _option(
        "Scale an image's shorter side to this, then crop its centre.", "PIXELS", ge=1, le=16_384
    )
    letterbox: bool = _option("Fit an image inside the input, on grey, and do not stretch it.", default=False)
    processor: str | None = _option("The tokenizer, image or audio processor of this hub model.", "hf:NAME")
    prompt: str | None = _option("One of an embedding model's prompts, or the text to put first.", "NAME")
    sample_rate: int | None = _option("The rate at which a model takes audio.", "HZ", ge=1000, le=384_000)
    ignore_label: int | None = _option("The value in a mask whose pixels are not judged.", "N")
    classes: Annotated[Names, AfterValidator(_distinct)] | None = _option(
        "Class names in logit order.", "A,B,C"
    )
    sequence_length: Lengths | None = _option("Lengths to time at, in place of real batches.", "16,128")
    free_size: bool = _option("Leave image height and width free in the ONNX files.", default=False)
    transform: Callable[[Any], Any] | None = None

    output_kind: Kinds | None = _option("logits, embeddings or values; NAME=KIND,... per output.", "KIND")
    atol: float = _option("FP32 tolerance, as a share of the output's own scale.", "X", 1e-4, ge=0)
    min_sqnr: float = _option("The least signal-to-noise ratio at lower precision.", "DB", 15.0)
    max_drop: float = _option("How much of the task's figure a file may lose.", "PERCENT", 1.0, ge=0, le=100)
    max_class_drop: float = _option("The recall that any one class may lose.", "POINTS", 10.0, ge=0, le=100)
    metric: Callable[[Any, Any], float] | None = None

    epochs: int | None = _option("Training epochs for a built-in model.", "N", ge=1, le=10_000)
    opset: int = _option("The ONNX opset.", "N", 18, ge=13)
    calibration_samples: int | None = _option("The most training rows to calibrate on.", "N", ge=1)
    keep_float: Names | None = _option("Layers that no INT8 ONNX file may quantize.", "A,B")
    variants: Annotated[list[Annotated[str, Lower]], NotEmpty, Listed] | None = _option(
        "Only these variants, beside the baseline.", "A,B"
    )
    variant: Annotated[str, Lower] | None = _option("The variant to use.", "NAME")
    runtime: Annotated[Literal["all", "onnxruntime", "openvino"], Lower] = _option(
        "The runtime to tune for: onnxruntime, openvino, or all that are installed.", "NAME", "all"
    )

    batch: Counts | None = _option("Batch sizes.", "1,8,32,128")
    threads: Counts | None = _option("Thread counts.", "1,2")
    seconds: float | None = _option("Time to spend on timing, or on searching.", "S", gt=0, le=limits.SECONDS)
    max_slowdown: float | None = _option(
        "Fail where a variant is surely this much slower than the baseline.", "PERCENT", ge=0
    )
    serving: bool = _option("Also time N one-thread copies beside one copy with N threads.", default=False)
    tune: bool = _option("Tune first, at the batch sizes and thread counts to be timed.", default=False)
    max_memory: float | None = _option("Memory for the variants held at once.", "GIB", gt=0)
    timeout: float = _option(
        "How long a model may stay silent before it counts as hung.", "S", 600.0, gt=0, le=limits.SECONDS
    )

    scheduler: str | None = _option("The address of a running Dask scheduler.", "ADDRESS")

    exports: Path = _option("The root of the export folders.", "DIR", Path("exports"))
    reports: Path = _option("The root of the report folders.", "DIR", Path("reports"))
    name: Annotated[str, AfterValidator(_plain_name)] | None = _option(
        "The folder under those roots.", "NAME"
    )
    seed: int = _option("The seed for splits, training and timing order.", "N", 0, ge=0, lt=2**32)

    @validates_model(mode="after")
    def _one_way_to_scale(self) -> Self:
        if (self.mean is None) != (self.std is None):
            raise ValueError("--mean and --std go together")
        if sum(way is not None for way in (self.normalize, self.mean, self.transform, self.processor)) > 1:
            raise ValueError("give only one of --normalize, --mean with --std, --processor and a transform")
        if self.letterbox and (self.resize or self.processor or self.transform):
            raise ValueError("--letterbox does not go with --resize, --processor or a transform")
        return self

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Options.model_fields if name in self.model_fields_set}

    def changed(self, **changes: Any) -> Options:
        return self.model_copy(update=changes)


PYTHON_ONLY = ("transform", "metric")
PATHS = ("data", "test_data", "weights")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_text(value: Any) -> str:
    """An option's value as it is typed on the command line."""
    if isinstance(value, SampleShape):
        return as_text(value.sizes) + (f":{value.dtype}" if value.dtype else "")
    if isinstance(value, dict) and all(isinstance(item, list) for item in value.values()):
        return ",".join(f"{role}={'+'.join(names)}" for role, names in value.items())
    if isinstance(value, dict):
        separator = ";" if any(isinstance(item, SampleShape) for item in value.values()) else ","
        parts = (
            as_text(item) if name == ANY_NAME else f"{name}={as_text(item)}" for name, item in value.items()
        )
        return separator.join(parts)
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
