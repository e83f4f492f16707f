"""Variants in workers of their own. A failure ends that one alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness.core import Arrays, HarnessError, limits, machine, process_facts
from harness.core.workers import launch
from harness.core.workers.environment import KEEP_FREED_MEMORY
from harness.core.workers.process import Reply, Worker
from harness.records import Cell, VariantFile
from harness.runtimes import held
from harness.runtimes.base import Target, Variant

HUNG_PAST_SECONDS, HUNG_PAST_FACTOR = 30.0, 200
IMPORT_SECONDS = 120
RUNTIME_BYTES = 300 * 2**20
COPIES_OF_WEIGHTS = 3  # the file, the runtime's packed copy, and room for activations


@dataclass(frozen=True)
class Loadable:
    """A variant that is ready to load."""

    file: VariantFile
    variant: Variant
    target: Target
    weight_bytes: int = 0
    seconds_per_sample: float | None = None  # roughly, where it has run before

    @property
    def key(self) -> str:
        return self.file.key


class VariantProcess:
    """After a failure, `error` has it and every call gives None. Between calls it is suspended."""

    def __init__(self, loadable: Loadable, worker: Worker) -> None:
        self.loadable, self.worker, self.key = loadable, worker, loadable.key
        self.error: HarnessError | None = None
        self.runtime_bytes: int | None = None
        self.compiles = False

    def submit[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Reply[R]:
        self.worker.resume()
        return self.worker.submit(function, *args, **kwargs)

    def wait[R](self, reply: Reply[R], expected_seconds: float | None = None) -> R | None:
        """Work that takes far longer than expected counts as hung."""
        if self.error:
            return None
        timeout = self.worker.timeout
        if expected_seconds is not None and not self.compiles:
            timeout = min(timeout, max(HUNG_PAST_SECONDS, HUNG_PAST_FACTOR * expected_seconds))
        try:
            answer = reply.wait(timeout)
        except HarnessError as error:
            self.error = error
            self.worker.close()
            return None
        self.worker.suspend()
        return answer

    def call[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | None:
        return self.wait(self.submit(function, *args, **kwargs))

    def pin(self, cores: list[int]) -> bool | None:
        return self.call(process_facts.pin, cores)

    def attempt(self, feed: Arrays) -> Arrays | str:
        return self.call(held.attempt, feed) or str(self.error)

    def serves(self, cell: Cell) -> bool:
        return not self.error and self.loadable.file.serves(cell)


def load_together(processes: Sequence[VariantProcess], threads: int) -> list[float | None]:
    """Returns the seconds that each took."""
    replies = [p.submit(held.load, p.loadable.variant.loader, p.loadable.target, threads) for p in processes]
    times = []
    for process, reply in zip(processes, replies, strict=True):
        seconds, process.compiles = process.wait(reply) or (None, False)
        times.append(seconds)
    return times


@contextmanager
def open_processes(
    loadables: list[Loadable], timeout: float, hash_seed: int = 0, timed: bool = True, may_fork: bool = True
) -> Iterator[list[VariantProcess]]:
    """A fresh one for each, with its runtime imported. A fork's memory cannot be measured."""
    # One hash seed for all gives their interpreters the same luck with dictionary layout.
    environment = {"PYTHONHASHSEED": str(hash_seed), "OPENBLAS_NUM_THREADS": "1"}
    environment["HF_HUB_OFFLINE"] = "1"  # the model is in the cache by now, and must not change mid-run
    environment |= {} if timed else KEEP_FREED_MEMORY
    imports = [(held.__name__, *each.variant.runtime.imports(each.target)) for each in loadables]
    sharing: dict[tuple[str, ...], list[int]] = {(): []}
    for place, loadable in enumerate(loadables):
        forks = may_fork and loadable.variant.runtime.can_fork
        sharing.setdefault(imports[place] if forks else (), []).append(place)
    with ExitStack() as stack:
        processes: dict[int, VariantProcess] = {}
        replies = []
        for modules, places in sharing.items():
            children = launch.start_copies(len(places), modules, environment, timeout)
            for place, child in zip(places, children, strict=True):
                worker = stack.enter_context(Worker(max(timeout, IMPORT_SECONDS), child))
                processes[place] = VariantProcess(loadables[place], worker)
                loader = loadables[place].variant.loader
                replies.append(worker.submit(held.import_runtime, [*imports[place], loader]))
        for process, reply in zip(processes.values(), replies, strict=True):
            process.runtime_bytes, process.worker.timeout = process.wait(reply), timeout
        yield [processes[place] for place in sorted(processes)]


def in_groups(loadables: Sequence[Loadable], max_memory_gib: float | None) -> list[list[Loadable]]:
    """Groups that fit in memory. Each starts with the first variant, against which it is paired."""
    room = max_memory_gib * limits.GIB if max_memory_gib else 0.8 * machine.available_memory()
    first, *others = loadables
    groups = [[first]]
    for loadable in others:
        together = [*groups[-1], loadable]
        needed = sum(RUNTIME_BYTES + COPIES_OF_WEIGHTS * each.weight_bytes for each in together)
        if needed > room and len(groups[-1]) > 1:
            groups.append([first])
        groups[-1].append(loadable)
    return groups
