"""Times checked variants and gathers the results."""

import os
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from harness import progress
from harness.data.read import is_path
from harness.errors import InputError
from harness.exporting.exported import Exported
from harness.exporting.selection import failures
from harness.job.job import Job
from harness.measure import machine, schedule, verdict
from harness.measure.lanes import Cell, Contender, Lane
from harness.measure.serving import measure_serving
from harness.measure.session import Measurement, measure
from harness.options import PYTHON_ONLY, Options, as_text, flag
from harness.parity.check import Checker
from harness.records.results import Results, Serving, TimedModule
from harness.records.variants import VariantResult
from harness.runtimes.base import FP32_FILE
from harness.runtimes.registry import ORT_LOADER
from harness.worker.environment import settings_left_out

BATCHES = (1, 8, 32, 128)
SERVING_SHARE = 0.3


def check_threads(options: Options) -> None:
    cores = len(machine.allowed_cores())
    if options.threads and options.threads[-1] > cores:
        raise InputError(
            f"--threads {options.threads[-1]} is more than the {cores} cores this process may use"
        )


def _speeds(contenders: Sequence[Contender]) -> list[float]:
    return [c.result.seconds_per_sample or 0 for c in contenders if c.result.batch is None]


def choose_cells(job: Job, contenders: Sequence[Contender], seconds: float, notes: list[str]) -> list[Cell]:
    options, fixed = job.options, job.signature.fixed_batch
    threads = options.threads or sorted({1, machine.usable_cores()})
    batches = options.batch
    if fixed:
        batches = [fixed]
        notes.append(
            f"The model fixes its batch size at {fixed}, so it was exported and timed at that size alone."
        )
    elif batches is None:
        batches = schedule.affordable_batches(BATCHES, _speeds(contenders), len(threads), seconds)
        if left_out := [size for size in BATCHES if size not in batches]:
            notes.append(f"Batch {as_text(left_out)} was left out as too slow; --batch adds it.")
        batches = sorted({*batches, *(c.result.batch for c in contenders if c.result.batch)})
    return [Cell(batch, count) for batch in batches for count in threads]


def run_comparison(
    job: Job,
    contenders: list[Contender],
    variants: list[VariantResult],
    labels: Sequence[Any],
    exported: Exported | None = None,
) -> Results:
    options, notes = job.options, list(job.splits.summary.notes)
    cells = choose_cells(job, contenders, options.seconds or schedule.USUAL_SECONDS, notes)
    thread_counts = len({cell.threads for cell in cells})
    seconds = options.seconds or schedule.default_seconds(cells[0].batch, _speeds(contenders), thread_counts)
    feeds = {batch: job.feed(batch) for batch in sorted({cell.batch for cell in cells})}
    passed_before = [variant for variant in variants if variant.status == "ok"]
    measurement, serving = Measurement({}), []
    if contenders:
        checker = Checker(contenders[0], job.splits.test, job.signature, options)

        def recheck(lanes: list[Lane], threads: int) -> None:
            checker.recheck(lanes, list(feeds), threads)

        progress.step(f"Timing {len({c.result.name for c in contenders})} variants for {seconds:g} s")
        share = SERVING_SHARE if options.serving else 0
        measurement = measure(contenders, feeds, cells, seconds * (1 - share), options, recheck)
        serving = _serving(job, contenders, feeds, seconds * share) if share else []
    rejected = [variant for variant in passed_before if variant.status == "rejected"]
    if rejected and exported and exported.folder == job.exports.path:
        exported.store(rejected)
    notes += exported.notes if exported else []
    baseline = next((variant for variant in variants if variant.runs and variant.batch is None), variants[0])
    if baseline is not variants[0]:
        notes.append(f"{variants[0].name} failed, so speedups are against {baseline.name}.")
    if measurement.groups > 1:
        notes.append(
            f"To fit in memory, the variants ran in {measurement.groups} groups, each beside the baseline."
        )
    if ignored := settings_left_out():
        notes.append(f"The variants ran without this environment's {', '.join(ignored)}.")
    timings = verdict.timings(measurement, variants, baseline.key)
    onnx_keys = {contender.key for contender in contenders if contender.loader == ORT_LOADER}
    results = Results(
        model=" vs ".join(variant.name for variant in variants) if exported is None else job.model.label,
        baseline=baseline.name,
        machine=machine.describe_machine(),
        variants=_by_name([v for v in variants if any(map(v.serves, cells))] or variants),
        timings=timings,
        recommendations=verdict.recommendations(measurement, variants, baseline.key, onnx_keys),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=_command(job, labels),
        export_folder=str(exported.manifest.folder) if exported else None,
        source_hash=job.facts.fingerprint,
        module=_timed_module(job),
        signature=job.signature,
        data=job.splits.summary,
        inspection=exported.manifest.inspection if exported else None,
        serving=serving,
        noise=verdict.noise(measurement) if timings else None,
        notes=notes + sorted(measurement.notes),
        failures=failures(variants, options.variants if exported else [variant.name for variant in variants]),
    )
    for choice in results.recommendations:  # other runtimes load the FP32 file
        contender = next(c for c in contenders if c.result.name == choice.variant)
        choice.file = choice.file or (FP32_FILE if contender.target.path else None)
    if options.max_slowdown is not None:
        results.failures += verdict.slowdowns(timings, options.max_slowdown)
    return results


def _timed_module(job: Job) -> TimedModule | None:
    if (source := job.model.module) is None:
        return None
    options: dict[str, Any] = {"seed": source.seed}
    if source.weights:
        options |= {"weights": os.path.relpath(source.weights), "weights_key": source.weights_key}
    return TimedModule(
        model=None if job.model.live else job.model.label,
        options={name: value for name, value in options.items() if value},
        takes_keywords=bool(job.facts.inputs) and source.form != "program",
    )


def _serving(job: Job, contenders: list[Contender], feeds: Any, seconds: float) -> list[Serving]:
    progress.step("Timing copies that serve at once")
    cores = max(job.options.threads or [1]) if max(job.options.threads or [1]) > 1 else machine.usable_cores()
    each = seconds / len(contenders)
    return [
        row
        for contender in contenders
        if contender.result.runs
        for row in measure_serving(contender, feeds, cores, each, job.options)
    ]


def _by_name(variants: list[VariantResult]) -> list[VariantResult]:
    """The files of a tuned variant become one row, with the figures of the least accurate."""
    merged: dict[str, VariantResult] = {}
    for name in dict.fromkeys(variant.name for variant in variants):
        parts = [variant for variant in variants if variant.name == name]
        worst = min(parts, key=lambda v: (v.status == "ok", v.parity.sqnr_db or 0 if v.parity else 0))
        tuned = {"tuned_files": parts, "batch": None, "threads": None} if worst.batch else {}
        merged[name] = worst.model_copy(update=tuned)
    return list(merged.values())


def _command(job: Job, labels: Sequence[Any]) -> str:
    given = job.options.given()
    in_python = job.model.live or given.keys() & PYTHON_ONLY
    in_memory = [name for name in ("data", "test_data") if name in given and not is_path(given[name])]
    if in_python or in_memory:
        words = ["model"] if job.model.live else [repr(str(label)) for label in labels]
        for name, value in given.items():
            plain = value if isinstance(value, int | float | list) else as_text(value)
            words.append(f"{name}={name if name in (*PYTHON_ONLY, *in_memory) else repr(plain)}")
        return f"harness.compare({', '.join(words)})"
    words = [f"./{label}" if str(label).startswith("-") else str(label) for label in labels]
    for name, value in given.items():
        if not isinstance(value, bool):
            words += [flag(name), as_text(value)]
        elif value:
            words.append(flag(name))
    return shlex.join(["python", "-m", "harness", "compare", *words])
