"""Candidates, and the files that they describe."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.exporting.build import BuildJob
from harness.graph.files import save
from harness.graph.names import nodes_in_layers
from harness.graph.prepare import prepare
from harness.graph.shield import shield_float_layers
from harness.quantize.quantizer import Quantizer, Recipe
from harness.quantize.standard import as_standard
from harness.records.variants import VariantResult
from harness.rewrites.catalog import ON_FLOAT_GRAPHS, Move, apply_moves
from harness.storage import value_hash

FILES_KEPT = 4


@dataclass(frozen=True)
class Candidate:
    """A ready file by name, or else a way to make one from the FP32 graph."""

    ready: str | None = None
    graph_rewrites: tuple[int, ...] = ()
    recipe: Recipe | None = None
    moves: tuple[Move, ...] = ()

    def with_recipe(self, **changes: Any) -> "Candidate":
        return replace(self, recipe=replace(self.recipe or Recipe(), **changes))


@dataclass(frozen=True)
class ReadyFile:
    """FP32, a plain INT8 recipe, or what an earlier search chose."""

    result: VariantResult
    path: Path

    @property
    def label(self) -> str:
        return self.result.name if self.result.batch is None else "the file tuned earlier"


class Workshop:
    def __init__(
        self,
        job: BuildJob,
        ready: dict[str, ReadyFile],
        for_onnxruntime: bool,
        threads: int,
        cache: Path,
        make_room: Callable[[], None],
        pause: Callable[[], None],
    ) -> None:
        """`make_room` frees memory before work that needs much. `pause` may stop long work."""
        self.job, self.ready, self.for_onnxruntime = job, ready, for_onnxruntime
        self.threads, self.cache, self.make_room, self.pause = threads, cache, make_room, pause
        prepared = prepare(job.fp32, job.scratch)
        self.kept_float = tuple(nodes_in_layers([str(node.name) for node in prepared.graph], job.keep_float))
        # These share their weights, so keeping them all costs little.
        self._float_graphs: dict[tuple[int, ...], ir.Model | None] = {(): prepared}
        self._quantizer: tuple[tuple[int, ...], Quantizer] | None = None
        self._quantized: tuple[Candidate, ir.Model] | None = None
        self._files: dict[Candidate, Path] = {}
        self._numbers = itertools.count()

    def float_graph(self, rewrites: tuple[int, ...]) -> ir.Model | None:
        """None where the last rewrite matches nothing."""
        if rewrites not in self._float_graphs:
            self.make_room()
            earlier = self.float_graph(rewrites[:-1])
            self._float_graphs[rewrites] = earlier and ON_FLOAT_GRAPHS[rewrites[-1]].apply(earlier)
        model = self._float_graphs[rewrites]
        return model and model.clone()

    def is_fp32(self, candidate: Candidate) -> bool:
        return (
            self.ready[candidate.ready].result.precision == "fp32"
            if candidate.ready
            else not candidate.recipe
        )

    def quantizer(self, rewrites: tuple[int, ...]) -> Quantizer:
        if self._quantizer is None or self._quantizer[0] != rewrites:
            model, cache = self.float_graph(rewrites), self.cache / value_hash(rewrites)[:8]
            assert model is not None
            cache.mkdir(exist_ok=True)
            feeds, scratch = self.job.calibration_feeds, self.job.scratch
            self._quantizer = (
                rewrites,
                Quantizer(model, feeds, self.threads, scratch, cache, self._calibrating),
            )
        return self._quantizer[1]

    def _calibrating(self) -> None:
        self.make_room()
        self.pause()

    def graph(self, candidate: Candidate) -> ir.Model:
        if candidate.recipe is None:
            model = self.float_graph(candidate.graph_rewrites)
            assert model is not None
            return model
        unmoved = replace(candidate, moves=())
        if self._quantized is None or self._quantized[0] != unmoved:
            self._quantized = unmoved, self.quantizer(candidate.graph_rewrites).build(candidate.recipe)
        model = self._quantized[1].clone()
        apply_moves(model, candidate.moves)
        return model

    def write(self, candidate: Candidate, path: Path) -> None:
        if candidate.ready:
            save(ir.load(self.ready[candidate.ready].path, format="protobuf"), path)
            return
        model = self.graph(candidate)
        if self.for_onnxruntime:
            shield_float_layers(model)
        as_standard(model, everywhere=not self.for_onnxruntime)
        save(model, path)

    def file(self, candidate: Candidate) -> Path:
        if candidate.ready:
            return self.ready[candidate.ready].path
        path = self._files.pop(candidate, None)
        if path is None:
            self.write(candidate, path := self.job.scratch / f"candidate-{next(self._numbers)}.onnx")
        self._files[candidate] = path
        if len(self._files) > FILES_KEPT:
            oldest = self._files.pop(next(iter(self._files)))
            for file in oldest.parent.glob(f"{oldest.name}*"):
                file.unlink()
        return path
