"""What a model and the options together ask of the data."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.errors import InputError
from harness.options import ANY_NAME, Options
from harness.sources.facts import Facts, InputSpec
from harness.sources.resolve import hub_place
from harness.wording import nearest


@dataclass
class Needs:
    facts: Facts
    options: Options
    scratch: Path
    known_classes: list[str] | None = None  # those of --data, while --test-data is read

    def __post_init__(self) -> None:
        self.inputs = list(self.facts.inputs)
        for name, shape in (self.options.input_shape or {}).items():
            if name == ANY_NAME:
                spec = self.only_input("--input-shape without a name (write 'a=3,8;b=4:int64')")
            elif not self.facts.inputs:
                spec = InputSpec(name)
            elif not (matches := [spec for spec in self.inputs if spec.name == name]):
                known = [spec.name for spec in self.inputs]
                raise InputError(f"--input-shape: the model has no input {name!r}; {nearest(name, known)}")
            else:
                spec = matches[0]
            if not spec.fits(shape.sizes):
                raise InputError(
                    f"--input-shape {shape.sizes} does not fit the model, whose {spec.name} takes samples "
                    f"of shape {spec.shape}"
                )
            shaped = replace(spec, shape=shape.sizes, dtype=spec.dtype or shape.dtype, required=True)
            self.inputs = [shaped if each is spec else each for each in self.inputs]
            if shaped not in self.inputs:
                self.inputs.append(shaped)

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
        required = [spec for spec in self.inputs if spec.required]
        if len(required) > 1:
            names = ", ".join(spec.name for spec in required)
            raise InputError(f"{what} gives one input, but the model takes {names}; a .npz can hold them all")
        return (required or self.inputs or [InputSpec("input")])[0]
