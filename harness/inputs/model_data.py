"""Reads the data as the model takes it."""

import pkgutil
from dataclasses import replace
from typing import Any

import numpy as np

from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.parts import find_parts
from harness.inputs.data.random_inputs import RandomSamples, random_readings
from harness.inputs.data.read import IN_MEMORY, readings
from harness.inputs.data.samples import Samples, Split
from harness.inputs.data.splits import make_splits
from harness.inputs.probe import Probe
from harness.inputs.signature import SignatureFinder
from harness.inputs.sources.facts import InputSpec
from harness.inputs.stages import Model, ModelData, Workspace
from harness.inputs.task_choice import TaskFinder

SAMPLE_OUTPUTS = 32


class _Reader:
    """What the first source shows of the classes and the columns holds for the others."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.inputs = probe, probe.inputs
        self.first: Samples | None = None

    def read(self, data: Any, dataset_file: Any = None, shown_as: str = IN_MEMORY) -> Samples | None:
        if data is None:
            return None
        samples = self.probe.choose(readings(data, replace(self.inputs, dataset_file=dataset_file), shown_as))
        if self.first is None:
            self.first = samples
            self.inputs = following(
                self.inputs, samples.classes, samples.table_columns, samples.preprocessing
            )
        return samples


def following(
    inputs: ModelInputs,
    classes: list[str] | None,
    columns: dict[str, list[str]],
    preprocessing: dict[str, Any],
) -> ModelInputs:
    """For data that comes after the data with these."""
    ink = inputs.facts.ink and not preprocessing and not inputs.options.weights  # it has seen no pictures
    return replace(inputs, known_classes=classes, known_features=columns.get("features"), ink=ink)


def read_data(workspace: Workspace, model: Model, embedded: bool = True) -> ModelData:
    """`embedded` allows a built-in model's own data. With none at all, the samples are random."""
    options, builtin, probe = model.options, model.builtin, Probe(workspace, model)
    data, shown_as, reader = options.data, IN_MEMORY, _Reader(probe)
    embedded = embedded and not (options.weights and options.test_data)
    if data is None and embedded and builtin and builtin.embedded_data:
        data, shown_as = pkgutil.resolve_name(builtin.embedded_data)(), builtin.embedded_data_name
    parts, others = (find_parts(each, options.encoding) for each in (data, options.test_data))
    given, validation = (reader.read(each, parts.dataset_file, shown_as) for each in (parts.train, parts.val))
    if options.test_data is None:
        tested = reader.read(parts.test, parts.dataset_file)
        if validation is not None and (tested is None or (validation.is_labelled and not tested.is_labelled)):
            tested, validation = validation, None
    else:
        tested = reader.read(others.test or others.val or others.train, others.dataset_file)
    if given is None and validation is not None:
        given, validation = validation, None
    if given is None and options.test_data is None:  # only a test split, or nothing
        given, tested = tested, None if tested is not None else probe.choose(random_readings(reader.inputs))
    sources = [each for each in (tested, validation, given) if each is not None]
    finder = SignatureFinder(probe, next((each for each in sources if each.is_labelled), sources[0]))
    tasks = TaskFinder(finder, finder.find(), reader.inputs)
    signature = tasks.find()
    for samples in sources:
        tasks.check_labels(samples, signature)
    if signature.task and signature.task.name == "classify":
        signature.task.classes = finder.samples.classes or model.facts.classes or options.classes
    splits = make_splits(given, tested, options.seed, validation)
    splits.summary.random = data is None and options.test_data is None
    return ModelData(splits, signature)


def sample_outputs(workspace: Workspace, model: Model, data: ModelData) -> list[float]:
    """These catch a change that no file shows, such as a setting that the model reads as it is built."""
    signature, keys = data.signature, {spec.name: spec.keys for spec in model.facts.inputs}
    if not signature.repeatable:
        return []
    inputs = [
        InputSpec(
            x.name, x.dtype, tuple(signature.usual_shapes[x.name]), True, x.batch_axis, keys.get(x.name)
        )
        for x in signature.inputs
    ]
    steady = Split(RandomSamples(source="", inputs=inputs, seed=0), np.arange(2))  # whatever the data
    outputs = Probe(workspace, model).run(steady.take(signature.fixed_batch or 2)) or {}
    flat = [
        np.nan_to_num(a.reshape(-1).astype(np.float32)) for a in outputs.values() if a.dtype.kind not in "OUS"
    ]
    return [float(value) for each in flat for value in each[:: 1 + len(each) // SAMPLE_OUTPUTS]]
