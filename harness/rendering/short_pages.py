"""The pages of the commands that have little to say."""

from collections.abc import Iterator
from pathlib import PurePath

from harness.records.joint import Best, Joint
from harness.records.manifest import Manifest
from harness.records.predictions import Predictions
from harness.records.training import Training
from harness.rendering import figures
from harness.rendering.findings import range_lines
from harness.rendering.loading import loading_recommended
from harness.rendering.markup import Block, Bullets, Heading, Picture, Table, Text
from harness.rendering.results_page import data_lines, version_lines
from harness.rendering.verdict import TOO_BUSY

CURVE_PLOT, CONFUSION_PLOT = "learning-curve.png", "confusion-matrix.png"
CLASSES_SHOWN = 3


def training_page(training: Training) -> Iterator[Block]:
    yield Heading(f"{training.model}: training", 1)
    accuracy = figures.percent(training.accuracy, figures.places_for(training.data.test))
    yield Text(f"Accuracy: {accuracy} on {training.data.test:,} test samples.", strong=True)
    chosen = (
        f"{training.checkpoint} holds epoch {training.chosen_epoch} of {len(training.curve)}, "
        f"which had the lowest validation loss, "
        f"at {training.validation_accuracy:.1%} validation accuracy (seed {training.seed})."
    )
    yield Bullets([chosen, *data_lines(training.data)])
    yield Picture(CURVE_PLOT, "Loss and validation accuracy by epoch")
    yield Picture(CONFUSION_PLOT, "The confusion matrix on the test split")


def manifest_page(manifest: Manifest) -> Iterator[Block]:
    yield Heading(f"{manifest.model}: the files in {manifest.folder}", 1)
    rows = [
        {
            "variant": variant.key,
            "status": variant.status,
            "file": variant.file or figures.NOTHING,
            "size": figures.size(variant.size_bytes),
            "signal to noise": figures.decibels(variant.parity.sqnr_db if variant.parity else None),
            "accuracy": figures.percent(variant.accuracy, figures.places_of(variant.parity)),
        }
        for variant in manifest.variants
    ]
    yield Table(rows, text_columns=3)
    notes = [f"{variant.key}: {variant.reason}." for variant in manifest.variants if variant.reason]
    if any(variant.status == "rejected" and variant.precision == "lower" for variant in manifest.variants):
        notes.append("Run harness tune to search for a fast file that passes.")
    if manifest.signature and manifest.signature.fixed_batch:
        notes.append(
            f"The model fixes its batch size at {manifest.signature.fixed_batch}, and so do its files."
        )
    notes += list(range_lines(manifest.variants)) + list(version_lines(manifest.variants))
    notes += [each.describe(manifest.folder) for each in manifest.set_aside]
    yield Bullets(notes + (manifest.data.notes if manifest.data else []))


def predictions_page(result: Predictions) -> Iterator[Block]:
    rows = []
    for row in result.predictions:
        likeliest = sorted(enumerate(row.probabilities), key=lambda pair: -pair[1])[:CLASSES_SHOWN]
        shares = (
            f"{result.classes[index] if result.classes else index} {share:.1%}" for index, share in likeliest
        )
        rows.append({"input": row.input, "class": row.label, "probabilities": ", ".join(shares)})
    yield Table(rows, text_columns=3)


def _cpu(best: Best) -> str:
    return best.cpu + (f", {figures.count(best.cores, 'core')}" if best.cores else "")


def _best_row(best: Best, with_cpu: bool) -> dict[str, object]:
    return {
        "CPU": _cpu(best) if with_cpu else "",
        "ship": f"{best.variant}: {PurePath(best.file).name}" if best.file else best.variant,
        "batch": best.batch,
        "threads": best.threads,
        "per call": figures.duration(best.median_us, figures.digits_of(best)),
        "speedup (95%)": figures.speedup(best),
        "effect on accuracy (95%)": figures.accuracy_cost(best.parity, best.precision),
        "cost per million": figures.rounded(best.cost_per_million),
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
        rows.sort(key=lambda best: (best.batch, best.threads, best.median_us))
        yield Heading(f"{model}, against {baseline}")
        yield Table([_best_row(best, len(cpus) > 1) for best in rows], text_columns=1 + (len(cpus) > 1))
    notes = ["Speedups are paired within one run. Times on different machines are not paired."]
    if any(best.cost_per_million is not None for best in joint.best):
        notes.append(
            "The cost is that of a million samples from one copy, at the whole machine's hourly price."
        )
    yield Bullets(notes + joint.failures)


def joint_page(joint: Joint) -> Iterator[Block]:
    yield from joint_summary(joint)
    if run := next((run for run in joint.runs if run.recommendations), None):
        yield from loading_recommended(run)
