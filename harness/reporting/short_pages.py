"""The pages of the commands that have little to say."""

from collections.abc import Iterator
from pathlib import PurePath

from harness.records import Best, Joint, Manifest, Parity, Predictions, Training
from harness.reporting import numbers
from harness.reporting.findings import range_lines
from harness.reporting.loading import loading_recommended
from harness.reporting.markup import NOTHING, Block, Bullets, Heading, Picture, Table, Text
from harness.reporting.results_page import data_lines, version_lines
from harness.reporting.verdict import TOO_BUSY, task_line
from harness.tasks.registry import TASKS

CURVE_PLOT, CONFUSION_PLOT = "learning-curve.png", "confusion-matrix.png"


def training_page(training: Training) -> Iterator[Block]:
    yield Heading(f"{training.model}: training", 1)
    accuracy = numbers.percent(training.accuracy, numbers.places_for(training.data.test))
    yield Text(f"Accuracy: {accuracy} on {training.data.test:,} test samples.", strong=True)
    chosen = (
        f"{training.checkpoint} holds epoch {training.chosen_epoch} of {len(training.curve)}, "
        f"which had the lowest validation loss, "
        f"at {training.validation_accuracy:.1%} validation accuracy (seed {training.seed})."
    )
    yield Bullets([chosen, *data_lines(training.data)])
    yield Picture(CURVE_PLOT, "Loss and validation accuracy by epoch")
    yield Picture(CONFUSION_PLOT, "The confusion matrix on the test split")


def _figure(parity: Parity | None) -> dict[str, str]:
    if parity and (metric := parity.task_metric):
        return {metric.name: numbers.figure(metric, metric.value, numbers.places_of(parity))}
    return {"accuracy": numbers.percent(parity.accuracy if parity else None, numbers.places_of(parity))}


def manifest_page(manifest: Manifest) -> Iterator[Block]:
    yield Heading(f"{manifest.model}: the files in {manifest.folder}", 1)
    rows = [
        {
            "variant": variant.key,
            "status": variant.status,
            "file": variant.file or NOTHING,
            "size": numbers.size(variant.size_bytes),
            "signal to noise": numbers.decibels(variant.parity.sqnr_db if variant.parity else None),
        }
        | _figure(variant.parity)
        for variant in manifest.variants
    ]
    yield Table(rows, text_columns=3)
    notes = list(filter(None, [task_line(manifest.signature)]))
    notes += [f"{variant.key}: {variant.reason}." for variant in manifest.variants if variant.reason]
    if any(variant.status == "rejected" and not variant.is_fp32 for variant in manifest.variants):
        notes.append("Run harness tune to search for a fast file that passes.")
    if manifest.signature and manifest.signature.fixed_batch:
        size = manifest.signature.fixed_batch
        notes.append(f"The model fixes its batch size at {size}, and so do its files.")
    notes += list(range_lines(manifest.variants)) + list(version_lines(manifest.variants))
    notes += [each.describe(manifest.folder) for each in manifest.set_aside]
    yield Bullets(notes + (manifest.data.notes if manifest.data else []))


def predictions_page(result: Predictions) -> Iterator[Block]:
    summary, heading = TASKS[result.task].summary, "probabilities" if result.task == "classify" else "answer"
    rows = [
        {"input": row.input, "class": row.label or "", heading: summary(row, result.classes)}
        | {"note": "its end was cut off" if row.truncated else ""}
        for row in result.predictions
    ]
    yield Table(rows, text_columns=4)


def _cpu(best: Best) -> str:
    return best.cpu + (f", {numbers.count(best.cores, 'core')}" if best.cores else "")


def _best_row(best: Best, with_cpu: bool) -> dict[str, object]:
    return {
        "CPU": _cpu(best) if with_cpu else "",
        "ship": f"{best.variant}: {PurePath(best.file).name}" if best.file else best.variant,
        "length": best.sequence_length or "",
        "batch": best.batch,
        "threads": best.threads,
        "per call": numbers.duration(best.median_us, numbers.digits_of(best)),
        "speedup (95%)": numbers.speedup(best),
        f"effect on {numbers.effect_on([best.parity])} (95%)": numbers.accuracy_cost(
            best.parity, best.precision
        ),
        "cost per million": numbers.rounded(best.cost_per_million),
        "doubt": TOO_BUSY if best.disturbed else "",
    }


def joint_summary(joint: Joint) -> Iterator[Block]:
    yield Heading("The best variant for each model and CPU", 1)
    if any(best.disturbed for best in joint.best):
        yield Text("A machine was too busy for some of these timings, so they are rough.", strong=True)
    cpus = list(dict.fromkeys(map(_cpu, joint.best)))
    if len(cpus) == 1:
        yield Text(f"On {cpus[0]}.")
    for model, baseline in dict.fromkeys((best.model, best.baseline) for best in joint.best):
        rows = [best for best in joint.best if (best.model, best.baseline) == (model, baseline)]
        rows.sort(key=lambda best: (best.sequence_length or 0, best.batch, best.threads, best.median_us))
        yield Heading(f"{model}, against {baseline}")
        yield Table([_best_row(best, len(cpus) > 1) for best in rows], text_columns=1 + (len(cpus) > 1))
    notes = ["Speedups are paired within one run. Times on different machines are not paired."]
    if any(best.cost_per_million is not None for best in joint.best):
        note = "The cost is that of a million samples from one copy, at the whole machine's hourly price."
        notes.append(note)
    yield Bullets(notes + joint.failures)


def joint_page(joint: Joint) -> Iterator[Block]:
    yield from joint_summary(joint)
    if run := next((run for run in joint.runs if run.recommendations), None):
        yield from loading_recommended(run)
