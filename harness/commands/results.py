"""Puts the record of a comparison together."""

import os
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from harness.core.options import PYTHON_ONLY, Options, as_text, flag
from harness.evaluate.comparison import Comparison
from harness.evaluate.processes import Loadable
from harness.evaluate.timing import verdict
from harness.inputs.data.read import is_path
from harness.inputs.stages import Model, ModelData
from harness.records import Machine, Results, TimedModule, VariantResult, failures
from harness.runtimes.base import FP32_FILE
from harness.runtimes.torch.loading.nesting import nested


def gather_results(
    comparison: Comparison, loadables: list[Loadable], model: Model, data: ModelData, named: list[str] | None
) -> Results:
    """A variant that is `named` fails the run if it fails."""
    variants = comparison.variants
    notes = data.splits.summary.notes + comparison.notes
    baseline = next((variant for variant in variants if variant.runs and not variant.is_tuned), variants[0])
    if baseline is not variants[0]:
        notes.append(f"{variants[0].name} failed, so speedups are against {baseline.name}.")
    onnx_keys = {each.key for each in loadables if each.variant.runtime.is_onnxruntime}
    timings, recommendations = [], []
    for length, measurement in comparison.measurements.items():
        at_length = {"sequence_length": length}
        timings += [
            row.model_copy(update=at_length) for row in verdict.timings(measurement, variants, baseline.key)
        ]
        choices = verdict.recommendations(measurement, variants, baseline.key, onnx_keys)
        recommendations += [choice.model_copy(update=at_length) for choice in choices]
    have_files = {each.file.name for each in loadables if each.target.path}
    for choice in recommendations:
        if choice.file is None and choice.variant in have_files:  # other runtimes load the FP32 file
            choice.file = FP32_FILE
        choice.file = _first_copy(choice.file, variants)
    limit = model.options.max_slowdown
    return Results(
        model=model.label,
        baseline=baseline.name,
        machine=Machine.here(),
        variants=_by_name([v for v in variants if any(map(v.serves, comparison.cells))] or variants),
        timings=timings,
        recommendations=recommendations,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source_hash=model.facts.fingerprint,
        module=_timed_module(model, data),
        batch_shapes=comparison.batch_shapes,
        signature=data.signature,
        data=data.splits.summary,
        serving=comparison.serving,
        noise=verdict.noise(list(comparison.measurements.values())) if timings else None,
        notes=notes,
        failures=failures(variants, named) + ([] if limit is None else verdict.slowdowns(timings, limit)),
    )


def _first_copy(file: str | None, variants: list[VariantResult]) -> str | None:
    """Where one tuned file serves several cells, it is recommended under one name."""
    tuned = [variant for variant in variants if variant.is_tuned and variant.status == "ok"]
    own = [(each.name, each.sha256) for each in tuned if each.file == file]
    return next((each.file for each in tuned if (each.name, each.sha256) in own), file)


class _Code(str):
    __repr__ = str.__str__


def _arguments(model: Model, data: ModelData) -> str | None:
    names, own = [tensor.name for tensor in data.signature.inputs], model.facts.inputs
    if not own or set(names) <= {spec.name for spec in own}:
        return None
    tensors = {name: _Code(f"tensors[{name!r}]") for name in names}
    required, optional = ([spec.name for spec in own if spec.required == wanted] for wanted in (True, False))
    return f"**{nested(tensors, required, optional)!r}"


def _timed_module(model: Model, data: ModelData) -> TimedModule | None:
    if (source := model.module) is None:
        return None
    options: dict[str, Any] = {"seed": source.seed, "model_args": source.arguments, "prompt": source.prompt}
    options["task"] = "embed" if source.pooled else None
    if source.weights:
        options |= {"weights": os.path.relpath(source.weights), "weights_key": source.weights_key}
    return TimedModule(
        model=None if model.live else model.label,
        options={name: value for name, value in options.items() if value},
        takes_keywords=bool(model.facts.inputs) and source.form != "program",
        arguments=_arguments(model, data),
    )


def _by_name(variants: list[VariantResult]) -> list[VariantResult]:
    """The files of a tuned variant become one row, with the figures of the least accurate."""
    merged = []
    for name in dict.fromkeys(variant.name for variant in variants):
        parts = [variant for variant in variants if variant.name == name]
        worst = min(parts, key=lambda v: (v.status == "ok", v.parity.sqnr_db or 0 if v.parity else 0))
        tuned = {"tuned_files": parts, "batch": None, "threads": None} if worst.is_tuned else {}
        merged.append(worst.model_copy(update=tuned))
    return merged


def command_line(model: Model, options: Options, labels: Sequence[Any]) -> str:
    """That repeats the run."""
    given = options.given()
    in_memory = [name for name in ("data", "test_data") if name in given and not is_path(given[name])]
    if model.live or in_memory or given.keys() & PYTHON_ONLY:
        words = ["model"] if model.live else [repr(str(label)) for label in labels]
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
