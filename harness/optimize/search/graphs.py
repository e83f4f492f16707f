"""Makes the graph and the file of each candidate. Runs in a worker."""

import math
from collections.abc import Callable
from pathlib import Path
from time import monotonic

import onnx_ir as ir

from harness.core import Arrays, HarnessError, VariantError, describe, machine
from harness.core.storage import value_hash
from harness.graph.compatibility import oldest_onnxruntime
from harness.graph.edit import sample_sizes
from harness.graph.executed import count_kernels
from harness.graph.float_layers import keep_in_float
from harness.graph.layers import WeightedLayer
from harness.graph.names import nodes_in_layers
from harness.graph.passes.base import Move, Site
from harness.graph.passes.catalog import REWRITES, apply_moves
from harness.graph.prepare import prepare
from harness.graph.quantization.channel_groups import past_curved_activation
from harness.graph.quantization.quantizer import Quantizer
from harness.graph.quantization.standard import as_standard
from harness.graph.reading import precision, read_model, read_outline
from harness.graph.saving import save
from harness.graph.session import is_refusal
from harness.optimize.explaining.profile import Profile, profile_file
from harness.optimize.search.candidate import Candidate, LayerOutline
from harness.optimize.search.journal import OutOfTime
from harness.records import Cell, VariantFile
from harness.runtimes.building import BuildJob


class NeedsMemory(HarnessError):
    """The work needs much memory, so it is to be asked for again once the timing workers are gone."""


def _outline(layer: WeightedLayer) -> LayerOutline:
    given, made = sample_sizes(layer.source), sample_sizes(layer.output)
    return LayerOutline(
        name=layer.name,
        is_convolution=layer.is_convolution,
        input_values=math.prod(given),
        output_values=math.prod(made),
        pixels=math.prod(given[1:]) if layer.is_convolution else 1,
        has_curved_activation=past_curved_activation(layer) is not None,
    )


class CandidateGraphs:
    def __init__(self, job: BuildJob, cache: Path) -> None:
        self.job, self.cache = job, cache
        self.deadline, self.has_memory = math.inf, True
        # These share their weights, so keeping them all costs little.
        self._float_graphs: dict[tuple[str, ...], ir.Model | None] = {(): prepare(job.fp32, job.scratch)}
        self._quantizer: tuple[tuple[str, ...], Quantizer] | None = None
        self._quantized: tuple[Candidate, ir.Model] | None = None

    def _before_long_work(self) -> None:
        if monotonic() > self.deadline:
            raise OutOfTime
        if not self.has_memory:
            raise NeedsMemory

    def _float_graph(self, rewrites: tuple[str, ...]) -> ir.Model | None:
        """None where the last rewrite matches nothing."""
        if rewrites not in self._float_graphs:
            if not self.has_memory:
                raise NeedsMemory
            earlier, last = self._float_graph(rewrites[:-1]), rewrites[-1]
            self._float_graphs[rewrites] = earlier and REWRITES[last].run(earlier, Move(last))
        model = self._float_graphs[rewrites]
        return model and model.clone()

    def _quantizer_of(self, rewrites: tuple[str, ...]) -> Quantizer:
        if self._quantizer is None or self._quantizer[0] != rewrites:
            cache = self.cache / value_hash(rewrites)[:8]
            cache.mkdir(exist_ok=True)
            model, feeds = self._graph(Candidate(graph_rewrites=rewrites)), self.job.calibration.feeds
            threads, scratch = machine.usable_cores(), self.job.scratch
            quantizer = Quantizer(model, feeds, threads, scratch, cache, self._before_long_work)
            self._quantizer = rewrites, quantizer
        return self._quantizer[1]

    def _graph(self, candidate: Candidate) -> ir.Model:
        if candidate.recipe is None:
            model = self._float_graph(candidate.graph_rewrites)
            assert model is not None
            return apply_moves(model, candidate.moves)
        unmoved = Candidate(None, candidate.graph_rewrites, candidate.recipe)
        if self._quantized is None or self._quantized[0] != unmoved:
            self._quantized = unmoved, self._quantizer_of(candidate.graph_rewrites).build(candidate.recipe)
        return apply_moves(self._quantized[1].clone(), candidate.moves)

    def kept_float(self) -> tuple[str, ...]:
        names = [str(node.name) for node in self._graph(Candidate()).graph]
        return tuple(nodes_in_layers(names, self.job.keep_float))

    def matches(self, candidate: Candidate) -> bool:
        model = self._float_graph(candidate.graph_rewrites)
        if model is None or not candidate.moves:
            return model is not None
        *earlier, last = candidate.moves
        return REWRITES[last.rewrite].run(apply_moves(model, earlier), last) is not None

    def layers(self, rewrites: tuple[str, ...]) -> list[LayerOutline]:
        return list(map(_outline, self._quantizer_of(rewrites).layers))

    def sites(self, candidate: Candidate, rewrite: str) -> list[Site]:
        return REWRITES[rewrite].sites(self._graph(candidate))

    def savings(self, candidate: Candidate, rewrite: str, site: Site, cell: Cell) -> list[float]:
        node = next(node for node in self._graph(candidate).graph if node.name == site.nodes[0])
        measure = REWRITES[rewrite].savings
        assert measure is not None
        return [len(site.nodes) * seconds for seconds in measure(node, site.ways, *cell)]

    def write(self, source: Candidate | Path, path: Path, for_onnxruntime: bool) -> None:
        if isinstance(source, Path):
            model = read_model(source)
        else:
            model = self._graph(source)
            if for_onnxruntime:
                keep_in_float(model)
            as_standard(model, everywhere=not for_onnxruntime)
        save(model, path)

    def profile(self, path: Path, feed: Arrays, threads: int) -> Profile:
        return profile_file(path, self.job.fp32, feed, threads)

    def describe(self, path: Path, for_onnxruntime: bool) -> VariantFile:
        model = read_outline(path)
        others = {f"{node.domain}.{node.op_type}" for node in model.graph.all_nodes() if node.domain}
        return VariantFile(
            name=path.name,
            precision_name=precision(model),
            recipe={"other_operators": sorted(others)},
            kernels=count_kernels(path) if for_onnxruntime else None,
            oldest_onnxruntime=oldest_onnxruntime(path),
        )


_opened: list[CandidateGraphs] = []


def open_graphs(job: BuildJob, cache: Path) -> None:
    _opened[:] = [CandidateGraphs(job, cache)]


def run_on_graphs[R](work: Callable[[CandidateGraphs], R], seconds: float, has_memory: bool) -> R:
    (graphs,) = _opened
    graphs.deadline, graphs.has_memory = monotonic() + seconds, has_memory
    try:
        return work(graphs)
    except Exception as error:
        if is_refusal(error) or isinstance(error, MemoryError):  # no fault of the code
            raise VariantError(describe(error)) from None
        raise
