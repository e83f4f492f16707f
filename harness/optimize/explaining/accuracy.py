"""Which layers lose accuracy when they are quantized. Runs in a worker."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness.core import Arrays
from harness.evaluate.parity.tally import OutputTally
from harness.graph.intermediate import intermediate_outputs
from harness.graph.names import layer_of, nodes_in_layers
from harness.graph.prepare import prepare
from harness.graph.quantization.quantizer import Quantizer, Recipe
from harness.graph.quantization.regions import after_activation
from harness.graph.quantization.sensitivity import noise_by_block
from harness.graph.saving import save
from harness.records import Explanation
from harness.runtimes.building import BuildJob

CULPRITS_EXPLAIN = 0.7  # of the noise
MOST_CULPRITS = 5
HARMLESS_DB = 35


def _levels(reference: Iterable[Arrays], found: Iterable[Arrays]) -> dict[str, float]:
    tallies: dict[str, OutputTally] = {}
    for expected, got in zip(reference, found, strict=True):
        for name in expected:
            tallies.setdefault(name, OutputTally()).add(expected[name], got[name])
    return {name: 0 if tally.fault else tally.sqnr_db for name, tally in tallies.items()}


def add_accuracy(
    explanation: Explanation, job: BuildJob, feeds: list[Arrays], dynamic: bool, threads: int
) -> Explanation:
    """Each layer's error with all layers quantized, and the model's with that one alone."""
    model = prepare(job.fp32, job.scratch)
    plain, trial = job.scratch / "plain.onnx", job.scratch / "trial.onnx"
    quantizer = Quantizer(model, job.calibration.feeds, threads, job.scratch, job.scratch)
    kept = nodes_in_layers([str(node.name) for node in model.graph], job.keep_float)
    kept += [layer.name for layer in quantizer.layers if dynamic and layer.is_convolution]
    recipe = Recipe(dynamic=dynamic, float_layers=tuple(kept))
    layers = [layer for layer in quantizer.layers if layer.name not in kept]
    if not layers:
        return explanation
    results = {layer.name: str(after_activation(layer.output).name) for layer in layers}
    outputs = [str(value.name) for value in model.graph.outputs]

    def run(path: Path, names: Iterable[str]) -> Iterable[Arrays]:
        return map(intermediate_outputs(path, names, threads), feeds)

    save(model, plain)
    save(quantizer.build(recipe, results.values()), trial)
    inside = _levels(run(plain, results.values()), run(trial, results.values()))
    reference, rows = list(run(plain, outputs)), {row.name: row for row in explanation.layers}

    def sqnr_db(alone: Recipe) -> float:
        save(quantizer.build(alone), trial)
        return min(_levels(reference, run(trial, outputs)).values())

    noise: dict[str, float] = defaultdict(float)
    names, blocks = [layer.name for layer in quantizer.layers], [(layer.name,) for layer in layers]
    for (name,), own in noise_by_block(recipe, names, blocks, sqnr_db).items():
        noise[layer_of(name)] += own
        if row := rows.get(layer_of(name)):
            row.sqnr_db, row.alone_sqnr_db = inside[results[name]], -10 * math.log10(noise[row.name])
    total, explained = sum(noise.values()), 0.0
    for name in sorted(noise, key=lambda name: -noise[name])[:MOST_CULPRITS]:
        if explained < CULPRITS_EXPLAIN * total and total > 10 ** (-HARMLESS_DB / 10):
            explanation.accuracy_culprits.append(name)
            explained += noise[name]
    return explanation
