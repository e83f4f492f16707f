"""Which layers lose accuracy when they are quantized. Runs in a worker."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from harness import progress
from harness.arrays import Arrays
from harness.exporting.build import BuildJob
from harness.graph.files import save
from harness.graph.names import layer_of, nodes_in_layers
from harness.graph.prepare import prepare
from harness.graph.taps import tap
from harness.parity.tally import OutputTally
from harness.quantize.islands import after_activation
from harness.quantize.quantizer import Quantizer, Recipe
from harness.records.explanation import Explanation

CULPRITS_EXPLAIN = 0.7  # of the noise
MOST_CULPRITS = 5
HARMLESS_DB = 35


def _levels(reference: Iterable[Arrays], found: Iterable[Arrays]) -> dict[str, float]:
    tallies: dict[str, OutputTally] = {}
    for expected, got in zip(reference, found, strict=True):
        for name in expected:
            tallies.setdefault(name, OutputTally("embeddings")).add(expected[name], got[name], None, None)
    return {name: 0 if tally.fault else tally.sqnr_db for name, tally in tallies.items()}


def add_accuracy(
    explanation: Explanation, job: BuildJob, feeds: list[Arrays], dynamic: bool, threads: int
) -> Explanation:
    """Each layer's error with all layers quantized, and the model's with that one alone."""
    model, plain, trial = (
        prepare(job.fp32, job.scratch),
        job.scratch / "plain.onnx",
        job.scratch / "trial.onnx",
    )
    quantizer = Quantizer(model, job.calibration_feeds, threads, job.scratch, job.scratch)
    kept = nodes_in_layers([str(node.name) for node in model.graph], job.keep_float)
    kept += [layer.name for layer in quantizer.layers if dynamic and layer.is_convolution]
    recipe, layers = (
        Recipe(dynamic=dynamic, float_layers=tuple(kept)),
        [x for x in quantizer.layers if x.name not in kept],
    )
    if not layers:
        return explanation
    results = {layer.name: str(after_activation(layer.output).name) for layer in layers}
    outputs = [str(value.name) for value in model.graph.outputs]

    def run(path: Path, names: Iterable[str]) -> Iterable[Arrays]:
        return map(tap(path, names, threads), feeds)

    save(model, plain)
    save(quantizer.build(recipe, results.values()), trial)
    inside = _levels(run(plain, results.values()), run(trial, results.values()))
    reference, rows = list(run(plain, outputs)), {row.name: row for row in explanation.layers}
    noise: dict[str, float] = {}
    for number, layer in enumerate(layers, 1):
        progress.tick(f"Quantizing one layer at a time: {number} of {len(layers)}")
        save(quantizer.build(quantizer.only(recipe, [layer.name])), trial)  # a tap runs it unoptimized
        level = min(_levels(reference, run(trial, outputs)).values())
        noise[layer_of(layer.name)] = noise.get(layer_of(layer.name), 0) + 10 ** (-level / 10)
        if row := rows.get(layer_of(layer.name)):
            row.sqnr_db, row.alone_sqnr_db = (
                inside[results[layer.name]],
                float(-10 * np.log10(noise[row.name])),
            )
    total, explained = sum(noise.values()), 0.0
    for name in sorted(noise, key=lambda name: -noise[name])[:MOST_CULPRITS]:
        if explained < CULPRITS_EXPLAIN * total and total > 10 ** (-HARMLESS_DB / 10):
            explanation.accuracy_culprits.append(name)
            explained += noise[name]
    return explanation
