"""What the search chooses among."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.graph.passes.base import Move
from harness.graph.quantization.quantizer import Recipe
from harness.records import VariantResult
from harness.runtimes.base import Variant
from harness.runtimes.onnxruntime import ORT_FP32


@dataclass(frozen=True)
class Candidate:
    """A ready file by name, or else a way to make one from the FP32 graph."""

    ready: str | None = None
    graph_rewrites: tuple[str, ...] = ()
    recipe: Recipe | None = None
    moves: tuple[Move, ...] = ()
    runtime: str | None = None  # where it is not the first that the search aims at
    call: tuple[str, ...] = ()

    @property
    def file(self) -> Candidate:
        return replace(self, call=())

    def with_call_option(self, name: str) -> Candidate:
        return replace(self, call=(*self.call, name))

    def with_moves(self, moves: tuple[Move, ...]) -> Candidate:
        return replace(self, ready=None, moves=moves)

    def with_recipe(self, **changes: Any) -> Candidate:
        return replace(self, recipe=replace(self.recipe or Recipe(), **changes))

    def with_float_layers(self, names: Iterable[str]) -> Candidate:
        """Beside those that it has."""
        return self.with_recipe(float_layers=tuple(dict.fromkeys([*self.float_layers, *names])))

    @property
    def float_layers(self) -> tuple[str, ...]:
        return self.recipe.float_layers if self.recipe else ()


@dataclass(frozen=True)
class ReadyFile:
    """FP32, a plain INT8 recipe, or what an earlier search chose."""

    result: VariantResult
    path: Path

    @property
    def label(self) -> str:
        return "the file tuned earlier" if self.result.is_tuned else self.result.name


class LayerOutline(NamedTuple):
    """A layer that has weights to quantize."""

    name: str
    is_convolution: bool
    input_values: int  # of one sample
    output_values: int
    pixels: int = 1  # of its input
    has_curved_activation: bool = False


def variant_of(candidate: Candidate, variants: list[Variant]) -> Variant:
    return next(each for each in variants if candidate.runtime in (None, each.runtime.name))


FP32 = Candidate(ready=ORT_FP32.name)
