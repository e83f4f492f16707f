"""Tells from the labels which of a model's outputs holds class logits."""

import numpy as np

from harness.core import Arrays, InputError, nearest
from harness.core.options import ANY_NAME, OutputKind
from harness.inputs.data.labels import check_range
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples
from harness.tasks.logits import choose_logits, class_axis


def find_kinds(outputs: Arrays, samples: Samples, model: ModelInputs) -> dict[str, OutputKind]:
    asked = model.options.output_kind or {}
    for name in asked.keys() - {ANY_NAME, *outputs}:
        raise InputError(f"--output-kind: the model has no output {name!r}; {nearest(name, outputs)}")
    own = model.facts.output_kinds
    known = {name: asked.get(name, asked.get(ANY_NAME, own.get(name))) for name in outputs}
    if samples.labels is not None:
        counts = {name: _class_count(outputs[name], samples) for name in outputs if known[name] != "values"}
        spare = {name: count - int(samples.labels.max()) - 1 for name, count in counts.items() if count}
        if chosen := choose_logits(spare, known):
            known[chosen] = "logits"
        else:
            samples.labels = None
            samples.notes.append("No output holds class logits that fit the labels, so they were not used.")
    if model.classes and len(outputs) == 1:
        known = {name: kind or "logits" for name, kind in known.items()}
    return {name: kind or "values" for name, kind in known.items()}


def _class_count(output: np.ndarray, samples: Samples) -> int | None:
    """How many classes this output scores for each label, if it can be their logits at all."""
    if samples.labels is None or output.dtype.kind != "f" or not output.ndim:
        return None
    axis = class_axis(output.shape, samples.labels.shape)
    if axis is None:
        return None
    if axis == output.ndim or output.shape[axis] == 1:  # a yes-or-no logit, or else a regression
        return 2 if np.isin(samples.labels, (0, 1)).all() else None
    return int(output.shape[axis])


def check_labels(logits: list[np.ndarray], samples: Samples, model: ModelInputs) -> None:
    count = next(filter(None, (_class_count(output, samples) for output in logits)), None)
    if count is None:
        samples.labels = None
        return
    check_range(samples, count)
    if (named := model.options.classes) and len(named) != count:
        raise InputError(f"--classes names {len(named)} classes, but the model has {count}")
