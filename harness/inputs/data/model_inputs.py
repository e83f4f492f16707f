"""What a model and the options together ask of the data."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from harness.core import InputError, nearest
from harness.core.options import ANY_NAME, Options, Role, TaskName
from harness.inputs.sources.facts import Facts, InputSpec, Processors
from harness.tasks.base import Task
from harness.tasks.registry import TASKS

Medium = Literal["text", "image", "audio"]


@dataclass(frozen=True)
class ModelInputs:
    facts: Facts
    options: Options
    scratch: Path
    identity_cache: Path | None = None
    predicting: bool = False  # labels are then passed over
    ink: bool = False  # pictures are made to look like the bright signs that it was trained on
    dataset_file: Path | None = None  # YOLO's, where --data names that
    # Those of --data, while other data is read.
    known_classes: list[str] | None = None
    known_features: list[str] | None = None
    known_task: TaskName | None = None

    def inner_names(self, names: Collection[str]) -> dict[str, InputSpec]:
        """Inputs for those of the names that lie in a dict or a list which `forward` takes."""
        own = {spec.name: spec for spec in self.facts.inputs}
        if not self.facts.takes_containers:
            return {}
        required = [name for name, spec in own.items() if spec.required]
        heads = {name: name.partition(".")[0] for name in names if name not in own}
        is_one_dict = len(required) == 1 and required[0] not in (*names, *heads.values())
        return {name: InputSpec(name) for name, head in heads.items() if head in own or is_one_dict}

    def opened(self, names: Collection[str]) -> list[InputSpec]:
        """The model's inputs, with what lies in a dict or a list in place of that."""
        inner = self.inner_names(names)
        heads = {name.partition(".")[0] for name in inner}
        has_loose = bool(heads - {spec.name for spec in self.facts.inputs})
        outer = [s for s in self.facts.inputs if s.name not in heads and not (has_loose and s.required)]
        return [*inner.values(), *outer]

    @cached_property
    def inputs(self) -> list[InputSpec]:
        """The model's own, with --input-shape applied."""
        shapes = self.options.input_shape or {}
        inputs = self.opened([name for name in shapes if name != ANY_NAME])
        for name, shape in shapes.items():
            if name == ANY_NAME:
                spec = _only(inputs, "--input-shape without a name (write 'a=3,8;b=4:int64')")
            elif not self.facts.inputs:
                spec = InputSpec(name)
            elif not (matches := [spec for spec in inputs if spec.name == name]):
                known = [spec.name for spec in inputs]
                raise InputError(f"--input-shape: the model has no input {name!r}; {nearest(name, known)}")
            else:
                spec = matches[0]
            if not spec.fits(shape.sizes):
                takes = f"whose {spec.name} takes samples of shape {spec.shape}"
                raise InputError(f"--input-shape {shape.sizes} does not fit the model, {takes}")
            shaped = replace(spec, shape=shape.sizes, dtype=spec.dtype or shape.dtype, required=True)
            inputs = [shaped if each is spec else each for each in inputs]
            if shaped not in inputs:
                inputs.append(shaped)
        return inputs

    @property
    def task_name(self) -> TaskName | None:
        """Where it is known before the labels are read."""
        return self.options.task or self.facts.task or self.known_task

    @property
    def task(self) -> type[Task] | None:
        return TASKS[self.task_name] if self.task_name else None

    @property
    def wants_labels(self) -> bool:
        return not self.predicting and self.task_name != "embed" and self.columns.get("label") != []

    @property
    def columns(self) -> dict[Role, list[str]]:
        return self.options.columns or {}

    @property
    def named_classes(self) -> list[str] | None:
        """By the user or the model, and not by the data."""
        return self.options.classes or self.facts.classes

    @property
    def classes(self) -> list[str] | None:
        return self.options.classes or self.known_classes or self.facts.classes

    @property
    def processors(self) -> Processors:
        return self.facts.processors or Processors("")

    @property
    def medium(self) -> Medium | None:
        """What its samples are, where the model or an option says so."""
        if self.facts.takes_text or "text" in self.columns:
            return "text"
        if self.processors.audio or self.options.sample_rate or "audio" in self.columns:
            return "audio"
        return "image" if self.processors.takes_pictures or "image" in self.columns else None

    def only_input(self, what: str) -> InputSpec:
        return _only(self.inputs, what)

    def main_input(self, what: str, mask: str | None) -> tuple[InputSpec, str | None]:
        """With the name of the mask that marks padding, if the model takes that."""
        others = [spec for spec in self.inputs if spec.name != mask]
        return _only(others, what), mask if len(others) < len(self.inputs) else None


def _only(inputs: list[InputSpec], what: str) -> InputSpec:
    required = [spec for spec in inputs if spec.required]
    if len(required) > 1:
        names = ", ".join(spec.name for spec in required)
        raise InputError(f"{what} gives one input, but the model takes {names}; a .npz can hold them all")
    return (required or inputs or [InputSpec("input")])[0]
