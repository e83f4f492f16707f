"""Times checked variants, and checks again the very copies that it times."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from harness.core import Arrays, HarnessError, InputError, VariantError, machine, progress
from harness.core.options import Options, as_text
from harness.core.workers.environment import settings_left_out
from harness.evaluate.parity.check import Checker
from harness.evaluate.processes import Loadable, VariantProcess
from harness.evaluate.timing import schedule
from harness.evaluate.timing.serving import measure_serving
from harness.evaluate.timing.session import Measurement, measure
from harness.inputs.data.samples import Shapes
from harness.inputs.stages import ModelData
from harness.records import Cell, Check, Serving, VariantResult

BATCHES = (1, 8, 32, 128)
SERVING_SHARE = 0.3


@dataclass(frozen=True)
class Comparison:
    variants: list[VariantResult]
    cells: list[Cell]
    measurements: dict[int | None, Measurement]  # by sequence length, where there are several
    serving: list[Serving]
    notes: list[str]
    batch_shapes: dict[int, Shapes]


def check_threads(options: Options) -> None:
    cores = len(machine.allowed_cores())
    if options.threads and options.threads[-1] > cores:
        message = f"--threads {options.threads[-1]} is more than the {cores} cores this process may use"
        raise InputError(message)


def _speeds(loadables: Sequence[Loadable]) -> list[float]:
    return [each.seconds_per_sample or 0 for each in loadables if not each.file.is_tuned]


def choose_cells(
    loadables: Sequence[Loadable], data: ModelData, options: Options, seconds: float
) -> tuple[list[Cell], list[str]]:
    """With a note on the batch sizes that are left out."""
    threads, batches, notes = options.threads or sorted({1, machine.usable_cores()}), options.batch, []
    if fixed := data.signature.fixed_batch:
        batches = [fixed]
        notes.append(
            f"The model fixes its batch size at {fixed}, so it was exported and timed at that size alone."
        )
    elif batches is None:
        batches = schedule.affordable_batches(BATCHES, _speeds(loadables), len(threads), seconds)
        if left_out := [size for size in BATCHES if size not in batches]:
            notes.append(f"Batch {as_text(left_out)} was left out as too slow; --batch adds it.")
        batches = sorted({*batches, *(each.file.batch for each in loadables if each.file.batch)})
    return [Cell(batch, count) for batch in batches for count in threads], notes


def _serve(
    loadables: list[Loadable], feeds: dict[int, Arrays], cores: int, seconds: float, options: Options
) -> tuple[list[Serving], dict[str, HarnessError]]:
    progress.step("Timing copies that serve at once")
    serving, errors = [], dict[str, HarnessError]()
    for loadable in loadables:
        try:
            serving += measure_serving(loadable, feeds, cores, seconds / len(loadables), options)
        except VariantError as error:
            errors[loadable.key] = error
    return serving, errors


def _notes(measurements: Iterable[Measurement]) -> Iterator[str]:
    for measured in measurements:
        if measured.groups > 1:
            yield f"To fit in memory, the variants ran in {measured.groups} groups, each beside the baseline."
        yield from sorted(measured.notes)
    if ignored := settings_left_out():
        yield f"The variants ran without this environment's {', '.join(ignored)}."


def run_comparison(
    variants: list[VariantResult], loadables: list[Loadable], data: ModelData, options: Options
) -> Comparison:
    """`loadables` are those of the variants that run, with the baseline first."""
    asked = options.sequence_length or []
    lengths: Sequence[int | None] = asked if len(asked) > 1 else [None]
    given_seconds = options.seconds and options.seconds / len(lengths)
    cells, notes = choose_cells(loadables, data, options, given_seconds or schedule.USUAL_SECONDS)
    if not loadables:
        return Comparison(variants, cells, {None: Measurement({})}, [], notes, {})
    batches, thread_counts = sorted({cell.batch for cell in cells}), len({cell.threads for cell in cells})
    seconds = given_seconds or schedule.default_seconds(batches[0], _speeds(loadables), thread_counts)
    serving_seconds = SERVING_SHARE * seconds if options.serving else 0
    checks: dict[str, Check] = {variant.key: variant for variant in variants}

    def recheck(processes: list[VariantProcess], threads: int) -> None:
        checks.update(Checker(loadables[0], data, options).recheck(processes, checks, batches, threads))

    measurements, serving, errors = {}, [], dict[str, HarnessError]()
    for length in lengths:
        feeds = {batch: (data.at_length(length) if length else data).feed(batch) for batch in batches}
        where = f" at length {length}" if length else ""
        progress.step(
            f"Timing {len({each.file.name for each in loadables})} variants{where} for {seconds:g} s"
        )
        measurements[length] = measured = measure(
            loadables, feeds, cells, seconds - serving_seconds, options, recheck
        )
        errors |= measured.errors
        if options.serving:
            cores = cells[-1].threads if cells[-1].threads > 1 else machine.usable_cores()
            running = [each for each in loadables if each.key not in errors]
            rows, failed = _serve(running, feeds, cores, serving_seconds, options)
            serving += [row.model_copy(update={"sequence_length": length}) for row in rows]
            errors |= failed
    checks |= {key: checks[key].with_error(error) for key, error in errors.items()}
    results = [VariantResult.of(v, checks[v.key], measured.start_ups.get(v.key)) for v in variants]
    real = feeds if data.signature.real_batches else {}
    shapes = {batch: {name: list(a.shape) for name, a in feed.items()} for batch, feed in real.items()}
    notes += dict.fromkeys(_notes(measurements.values()))
    return Comparison(results, cells, measurements, serving, notes, shapes)
