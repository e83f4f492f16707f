"""Has a worker build candidates, so that a crash or a hang costs only that one."""

import itertools
from collections.abc import Callable
from pathlib import Path

from harness.core import Arrays
from harness.core.workers.pool import Workers
from harness.core.workers.process import Worker
from harness.graph.passes.base import Site
from harness.optimize.explaining.profile import Profile
from harness.optimize.search.candidate import Candidate, LayerOutline, ReadyFile, variant_of
from harness.optimize.search.graphs import CandidateGraphs, NeedsMemory, open_graphs, run_on_graphs
from harness.optimize.search.journal import Journal
from harness.records import Cell, VariantFile
from harness.runtimes.base import Variant
from harness.runtimes.building import BuildJob

FILES_KEPT = 4


class CandidateBuilder:
    def __init__(
        self,
        workers: Workers,
        job: BuildJob,
        ready: dict[str, ReadyFile],
        variants: list[Variant],
        journal: Journal,
        free_memory: Callable[[], None],
    ) -> None:
        self.ready, self.variants, self.scratch = ready, variants, job.scratch
        self._workers, self.job, self._journal, self._free_memory = workers, job, journal, free_memory
        self._worker: Worker | None = None
        self._files: dict[Candidate, Path] = {}
        self._numbers = itertools.count()
        self.kept_float = self._call(CandidateGraphs.kept_float)

    def _call[R](self, work: Callable[[CandidateGraphs], R]) -> R:
        worker = self._workers.named("candidates", keep_freed_memory=False)
        if worker is not self._worker:
            worker.call(open_graphs, self.job, self._journal.folder)
            self._worker = worker
        try:
            return worker.call(run_on_graphs, work, self._journal.seconds_left, has_memory=False)
        except NeedsMemory:
            self._free_memory()
            return worker.call(run_on_graphs, work, self._journal.seconds_left, has_memory=True)

    def matches(self, candidate: Candidate) -> bool:
        """Whether the last rewrite or move of an FP32 candidate finds its pattern."""
        return self._call(lambda graphs: graphs.matches(candidate))

    def layers(self, rewrites: tuple[str, ...]) -> list[LayerOutline]:
        return self._call(lambda graphs: graphs.layers(rewrites))

    def sites(self, candidate: Candidate, rewrite: str) -> list[Site]:
        return self._call(lambda graphs: graphs.sites(candidate, rewrite))

    def savings(self, candidate: Candidate, rewrite: str, site: Site, cell: Cell) -> list[float]:
        return self._call(lambda graphs: graphs.savings(candidate, rewrite, site, cell))

    def profile(self, candidate: Candidate, feed: Arrays, threads: int) -> Profile:
        path = self.file(candidate)
        return self._call(lambda graphs: graphs.profile(path, feed, threads))

    def describe(self, candidate: Candidate, path: Path) -> VariantFile:
        for_onnxruntime = variant_of(candidate, self.variants).runtime.is_onnxruntime
        return self._call(lambda graphs: graphs.describe(path, for_onnxruntime))

    def write(self, candidate: Candidate, path: Path) -> None:
        source = self.ready[candidate.ready].path if candidate.ready else candidate
        for_onnxruntime = variant_of(candidate, self.variants).runtime.is_onnxruntime
        self._call(lambda graphs: graphs.write(source, path, for_onnxruntime))

    def file(self, candidate: Candidate) -> Path:
        """It lasts until a few others have been asked for."""
        if candidate.ready:
            return self.ready[candidate.ready].path
        candidate = candidate.file
        if (path := self._files.pop(candidate, None)) is None:
            self.write(candidate, path := self.scratch / f"candidate-{next(self._numbers)}.onnx")
        self._files[candidate] = path
        if len(self._files) > FILES_KEPT:
            oldest = self._files.pop(next(iter(self._files)))
            for file in oldest.parent.glob(f"{oldest.name}*"):
                file.unlink()
        return path
