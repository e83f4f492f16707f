"""Reads the data as the model takes it."""

import pkgutil
from dataclasses import replace

import numpy as np

from harness.inputs.data.labels import check_range
from harness.inputs.data.random_inputs import RandomSamples, random_readings
from harness.inputs.data.read import IN_MEMORY, readings
from harness.inputs.data.samples import Split
from harness.inputs.data.splits import make_splits
from harness.inputs.probe import Probe
from harness.inputs.stages import Model, ModelData, Workspace

SAMPLE_OUTPUTS = 32


def read_data(workspace: Workspace, model: Model, embedded: bool = True) -> ModelData:
    """`embedded` allows a built-in model's own data. With none at all, the samples are random."""
    options, builtin, probe = model.options, model.builtin, Probe(workspace, model)
    data, shown_as, inputs = options.data, IN_MEMORY, probe.inputs
    embedded = embedded and not (options.weights and options.test_data)
    if data is None and embedded and builtin and builtin.embedded_data:
        data, shown_as = pkgutil.resolve_name(builtin.embedded_data)(), builtin.embedded_data_name
    given = tested = None
    if data is not None:
        given = probe.choose(readings(data, inputs, shown_as))
        inputs = replace(inputs, known_classes=given.classes)
    if options.test_data is not None:
        tested = probe.choose(readings(options.test_data, inputs))
    elif given is None:
        tested = probe.choose(random_readings(inputs))
    sources = [each for each in (tested, given) if each is not None]
    signature = probe.signature(sources[0], inputs)
    for samples in sources:
        if builtin:
            check_range(samples, len(builtin.classes))
        probe.check_labels(samples, signature)
    splits = make_splits(given, tested, options.seed)
    splits.summary.random = data is None and options.test_data is None
    return ModelData(splits, signature)


def sample_outputs(workspace: Workspace, model: Model, data: ModelData) -> list[float]:
    """These catch a change that no file shows, such as a setting that the model reads as it is built."""
    inputs = {name: (array.shape[1:], array.dtype.name) for name, array in data.example.items()}
    steady = Split(RandomSamples(source="", inputs=inputs, seed=0), np.arange(2))  # whatever the data
    outputs = Probe(workspace, model).run(steady.take(data.signature.fixed_batch or 2)) or {}
    flat = [np.nan_to_num(output.reshape(-1).astype(np.float32)) for output in outputs.values()]
    return [float(value) for each in flat for value in each[:: 1 + len(each) // SAMPLE_OUTPUTS]]
