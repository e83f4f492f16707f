"""The report of a comparison."""

from collections.abc import Callable, Iterable, Iterator

from harness.core.options import as_text
from harness.records import DataSummary, Kernels, Results, Timing, VariantResult
from harness.reporting import numbers
from harness.reporting.explanation_page import why
from harness.reporting.findings import findings
from harness.reporting.layers_page import layer_blocks
from harness.reporting.loading import loading_recommended, timed_shape
from harness.reporting.markup import NOTHING, Block, Bullets, Code, Heading, Picture, Table, Text
from harness.reporting.verdict import verdict

SPEEDUP_PLOT, LATENCY_PLOT = "speedup.png", "latency.png"


def shown_name(variant: VariantResult) -> str:
    return variant.key if variant.status == "ok" else f"{variant.key} ({variant.status})"


def by_batch(results: Results, show: Callable[[Timing], str]) -> Table:
    rows: dict[tuple[object, ...], dict[str, object]] = {}
    for timing in sorted(results.timings, key=lambda t: (t.sequence_length or 0, t.threads, t.batch)):
        name = shown_name(results.variant(timing.variant))
        start: dict[str, object] = {
            "length": timing.sequence_length or "",
            "threads": timing.threads,
            "variant": name,
        }
        rows.setdefault(tuple(start.values()), start)[f"batch {timing.batch}"] = show(timing)
    return Table(list(rows.values()), text_columns=2 + (len(results.lengths) > 1))


def _speed(results: Results) -> Iterator[Block]:
    yield Heading("Latency")
    yield Text("The median time of one undisturbed call, for a whole forward pass.")
    yield by_batch(results, lambda timing: numbers.duration(timing.median_us, numbers.digits_of(timing)))
    yield Picture(LATENCY_PLOT, "The time of a call against batch size")
    yield Text(f"The speedup over {results.baseline}, with its 95% interval.")
    yield by_batch(results, numbers.speedup)
    tails = [
        {"variant": t.variant, "length": t.sequence_length or ""}
        | {"batch": t.batch, "threads": t.threads, "calls": f"{t.calls:,}"}
        | {name: numbers.duration(getattr(t, f"{name}_us")) for name in ("p90", "p99")}
        for t in results.timings
    ]
    yield Table(tails, folded_as="The slowest single calls, disturbed ones too, where there are enough")
    yield Heading("Throughput")
    yield Text("Samples a second, from one copy.")
    yield by_batch(results, lambda t: numbers.rounded(1e6 * t.batch / t.median_us, numbers.digits_of(t)))
    if results.serving:
        yield Text(f"Samples a second when serving on {numbers.count(results.serving[0].cores, 'core')}.")
        rows: list[dict[str, object]] = [
            {"variant": row.variant, "length": row.sequence_length or "", "batch": row.batch}
            for row in results.serving
        ]
        for shown, row in zip(rows, results.serving, strict=True):
            shown[f"{row.cores} one-thread copies"] = numbers.rounded(row.copies_per_second)
            shown[f"one copy, {row.cores} threads"] = numbers.rounded(row.threads_per_second)
        yield Table(rows)


def parity_table(variants: list[VariantResult]) -> Table:
    rows: list[dict[str, object]] = []
    for variant in variants:
        rows.append({"variant": variant.key, "status": variant.status})
        if parity := variant.parity:
            error, metric = parity.max_abs_error, parity.task_metric
            if metric and metric.labelled:
                value = numbers.figure(metric, metric.value, numbers.places_of(parity))
                rows[-1] |= {metric.name: value, "change (95%)": numbers.task_figure(parity)}
            elif metric:
                rows[-1][f"{metric.name} (95%)"] = numbers.task_figure(parity)
            elif parity.accuracy is not None:
                value = numbers.percent(parity.accuracy, numbers.places_of(parity))
                rows[-1] |= {"accuracy": value, "change (95%)": numbers.accuracy_change(parity)}
            rows[-1] |= {
                "largest error": NOTHING if error is None else f"{error:.2g}",
                "signal to noise": numbers.decibels(parity.sqnr_db),
                "same top class": numbers.percent(parity.top1_agreement, numbers.places_of(parity)),
                "mean cosine": numbers.rounded(None if parity.neighbour_overlap else parity.mean_cosine, 4),
                "same neighbours": numbers.percent(parity.neighbour_overlap, 1),
                "your metric": numbers.rounded(parity.metric, 4),
            }
    return Table(rows, text_columns=2)


def _class_changes(results: Results) -> Iterator[Block]:
    names, rows = results.data.classes if results.data else None, []
    for variant, parity in ((each, each.parity) for each in results.each_file() if each.parity):
        for change in parity.class_changes:
            rows.append(
                {
                    "variant": shown_name(variant),
                    "class": names[change.index] if names and change.index < len(names) else change.index,
                    "samples": f"{change.samples:,}",
                    "reference's recall": numbers.percent(change.reference_recall, 1),
                    "recall": numbers.percent(change.recall, 1),
                    "change, in points": numbers.points(change.recall - change.reference_recall, 1),
                }
            )
    if rows:
        labelled = results.data and results.data.labelled
        against = "" if labelled else ", with the reference's clear answers for labels"
        yield Table(rows, text_columns=2, folded_as=f"The classes that change most{against}")


def sample_changes(variants: Iterable[VariantResult]) -> Iterator[Block]:
    rows: list[dict[str, object]] = [
        {"variant": shown_name(variant), "sample": change.place, "the reference's answer": change.reference}
        | {"its answer": change.answer, "signal to noise": numbers.decibels(change.sqnr_db)}
        for variant in variants
        for change in (variant.parity.sample_changes if variant.parity else ())
    ]
    if rows:
        yield Text("The test samples that change most:")
        yield Table(rows, text_columns=4)


def version_lines(variants: Iterable[VariantResult]) -> Iterator[str]:
    by_version: dict[str, list[str]] = {}
    for variant in variants:
        if variant.status == "ok" and variant.oldest_onnxruntime:
            by_version.setdefault(variant.oldest_onnxruntime, []).append(variant.key)
    for version, names in by_version.items():
        yield f"onnxruntime {version} or newer runs {', '.join(names)}."


def data_lines(data: DataSummary) -> Iterator[str]:
    if data.random:
        yield "There was no data, so the inputs were seeded random values."
        return
    yield (
        f"Data: {data.train:,} training and {data.validation:,} validation samples from {data.source}; "
        f"{data.test:,} test samples from {data.test_source or 'the same source'}."
    )
    if data.test_duplicates:
        yield f"{data.test_duplicates:,} more test samples also occur in training, and were left out."
    if roles := {role: names for role, names in data.columns.items() if len(names) < 4}:
        yield f"Columns: {as_text(roles)}."
    if data.preprocessing:
        steps = "; ".join(f"{key} {value}" for key, value in data.preprocessing.items())
        yield f"Preprocessing: {steps}."


def _conditions(results: Results) -> Iterator[str]:
    if results.data:
        yield from data_lines(results.data)
    if signature := results.signature:
        for tensor in signature.inputs:
            timed = " × ".join(map(str, timed_shape(signature, tensor, "batch")))
            free = " × ".join(map(str, tensor.shape)) or "one value"
            is_one_size = signature.other_shapes and not signature.real_batches and len(results.lengths) == 1
            when_timed = f", timed at {timed}" if is_one_size else ""
            yield f"Input {tensor.name}: {tensor.dtype}, {free}{when_timed}."
        if signature.padding_matters:
            yield "Padding changes this model's answers, so its figures are those of samples taken alone."
        if len(results.lengths) > 1:
            yield f"The plots and the layers are for length {results.lengths[-1]}."
        kinds = ", ".join(f"{name} ({kind})" for name, kind in signature.output_kinds.items())
        yield f"Outputs were checked as: {kinds}."


def _kernels(kernels: Kernels | None, kind: str) -> str:
    counts = getattr(kernels, kind, {})
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def _files(results: Results) -> Iterator[Block]:
    running = [variant for variant in results.each_file() if variant.runs]
    yield Heading("Files, start-up and memory")
    yield Table(
        [
            {
                "variant": shown_name(variant),
                "file": variant.file or NOTHING,
                "size": numbers.size(variant.size_bytes),
                "load": numbers.milliseconds(variant.load_ms),
                "compile": numbers.milliseconds(variant.compile_ms),
                "first result": numbers.milliseconds(variant.first_result_ms),
                "peak memory": numbers.size(variant.peak_memory_bytes),
                "beyond the runtime": numbers.size(variant.model_memory_bytes),
            }
            for variant in running
        ],
        text_columns=2,
    )
    yield Text("Load and first result leave out importing the runtime. Memory is at the largest batch size.")
    if proven := [variant for variant in running if variant.kernels]:
        source = "from the executed graph or converted modules"
        yield Text(f"The convolutions and matrix products that really run, {source}:")
        counts = {v.key: (_kernels(v.kernels, "integer"), _kernels(v.kernels, "floating")) for v in proven}
        rows = [{"variant": key, "integer kernels": a, "float": b} for key, (a, b) in counts.items()]
        yield Table(rows, text_columns=3)


def _machine(results: Results) -> Iterator[str]:
    machine = results.machine
    yield f"CPU: {machine.cpu}. Usable cores: {machine.usable_cores or 'unknown'}. {machine.system}"
    if machine.kind_of_core:
        yield f"This CPU has cores of several kinds. One thread ran on {machine.kind_of_core} cores alone."
    yield f"Instruction sets: {', '.join(machine.instruction_sets) or 'none of AVX2, VNNI or AMX'}."
    if machine.versions:
        versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
        yield f"Versions: {versions}."
    if noise := results.noise:
        disturbed = f", and {numbers.percent(noise.disturbed_share, 1)} of slices were disturbed and left out"
        yield (
            f"Noise: a variant's time moved by {numbers.percent(noise.slice_spread, 1)} between slices"
            f"{disturbed if noise.disturbed_share is not None else ''}. "
            f"Each variant was loaded afresh {noise.processes} times, "
            f"and timing took {numbers.rounded(noise.timing_seconds, 2)} s in all."
        )
        if noise.extra_seconds:
            yield f"Running spoiled passes and rounds again took {numbers.rounded(noise.extra_seconds, 2)} s."


def results_page(results: Results) -> Iterator[Block]:
    yield Heading(f"{results.model}: what to ship", 1)
    yield from verdict(results)
    if results.timings:
        yield Picture(SPEEDUP_PLOT, "The speedup of each variant, with 95% intervals")
    if found := list(findings(results)):
        yield Heading("Findings")
        yield Bullets(found)
    if results.timings:
        yield from _speed(results)
    yield Heading("Parity and accuracy")
    yield parity_table(results.each_file())
    yield from sample_changes(results.each_file())
    yield from _class_changes(results)
    yield Bullets([*_conditions(results), *version_lines(results.each_file())])
    yield from _files(results)
    if results.explanation:
        yield Heading("Why")
        yield from why(results.explanation)
    if results.inspection:
        yield Heading("Layers")
        yield from layer_blocks(results.inspection, fold=True)
    yield Heading("Machine")
    yield Bullets(list(_machine(results)))
    if results.command:
        yield Heading("Repeat this run")
        yield Code(results.command, "sh" if results.command.startswith("python") else "python")
    yield from loading_recommended(results)
