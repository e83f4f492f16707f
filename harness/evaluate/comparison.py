"""Times checked variants, and checks again the very copies that it times."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core import InputError, VariantError, machine, progress
from harness.core.options import Options, as_text
from harness.core.workers.environment import settings_left_out
from harness.evaluate.parity.check import Checker
from harness.evaluate.processes import Loadable, VariantProcess
from harness.evaluate.timing import schedule
from harness.evaluate.timing.serving import measure_serving
from harness.evaluate.timing.session import Measurement, measure
from harness.inputs.stages import ModelData
from harness.records import Cell, Check, Serving, VariantResult

BATCHES = (1, 8, 32, 128)
SERVING_SHARE = 0.3


@dataclass(frozen=True)
class Comparison:
    variants: list[VariantResult]
    cells: list[Cell]
    measurement: Measurement
    serving: list[Serving]
    notes: list[str]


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


def run_comparison(
    variants: list[VariantResult], loadables: list[Loadable], data: ModelData, options: Options
) -> Comparison:
    """`loadables` are those of the variants that run, with the baseline first."""
    cells, notes = choose_cells(loadables, data, options, options.seconds or schedule.USUAL_SECONDS)
    if not loadables:
        return Comparison(variants, cells, Measurement({}), [], notes)
    thread_counts = len({cell.threads for cell in cells})
    seconds = options.seconds or schedule.default_seconds(cells[0].batch, _speeds(loadables), thread_counts)
    feeds = {batch: data.feed(batch) for batch in sorted({cell.batch for cell in cells})}
    checks: dict[str, Check] = {variant.key: variant for variant in variants}

    def recheck(processes: list[VariantProcess], threads: int) -> None:
        checks.update(Checker(loadables[0], data, options).recheck(processes, checks, list(feeds), threads))

    progress.step(f"Timing {len({each.file.name for each in loadables})} variants for {seconds:g} s")
    serving_seconds = SERVING_SHARE * seconds if options.serving else 0
    measured = measure(loadables, feeds, cells, seconds - serving_seconds, options, recheck)
    serving, errors = [], dict(measured.errors)
    if options.serving:
        progress.step("Timing copies that serve at once")
        cores = cells[-1].threads if cells[-1].threads > 1 else machine.usable_cores()
        for loadable in [each for each in loadables if each.key not in errors]:
            try:
                serving += measure_serving(loadable, feeds, cores, serving_seconds / len(loadables), options)
            except VariantError as error:
                errors[loadable.key] = error
    checks |= {key: checks[key].with_error(error) for key, error in errors.items()}
    results = [VariantResult.of(v, checks[v.key], measured.start_ups.get(v.key)) for v in variants]
    if measured.groups > 1:
        note = f"To fit in memory, the variants ran in {measured.groups} groups, each beside the baseline."
        notes.append(note)
    if ignored := settings_left_out():
        notes.append(f"The variants ran without this environment's {', '.join(ignored)}.")
    return Comparison(results, cells, measured, serving, notes + sorted(measured.notes))
