"""What a model and the options together ask of the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harness.core import InputError, nearest
from harness.core.options import ANY_NAME, Options
from harness.inputs.sources.facts import Facts, InputSpec
from harness.runtimes.torch.loading.by_name import hub_place


@dataclass(frozen=True)
class ModelInputs:
    facts: Facts
    options: Options
    scratch: Path
    known_classes: list[str] | None = None  # those of --data, while --test-data is read

    @cached_property
    def inputs(self) -> list[InputSpec]:
        """The model's own, with --input-shape applied."""
        inputs = list(self.facts.inputs)
        for name, shape in (self.options.input_shape or {}).items():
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
    def classes(self) -> list[str] | None:
        return self.options.classes or self.known_classes or self.facts.classes

    @property
    def processor(self) -> str | None:
        if self.options.processor:
            return hub_place(self.options.processor)
        overruled = self.options.normalize or self.options.mean or self.options.transform
        return None if overruled and not self.facts.takes_text else self.facts.processor

    def only_input(self, what: str) -> InputSpec:
        return _only(self.inputs, what)


def _only(inputs: list[InputSpec], what: str) -> InputSpec:
    required = [spec for spec in inputs if spec.required]
    if len(required) > 1:
        names = ", ".join(spec.name for spec in required)
        raise InputError(f"{what} gives one input, but the model takes {names}; a .npz can hold them all")
    return (required or inputs or [InputSpec("input")])[0]
