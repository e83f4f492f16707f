"""Tells from the labels which of a model's outputs holds class logits."""

import numpy as np

from harness.arrays import Arrays
from harness.data.labels import check_range
from harness.data.needs import Needs
from harness.data.samples import Samples
from harness.errors import InputError
from harness.options import ANY_NAME, OutputKind
from harness.parity.classes import class_axis
from harness.wording import nearest


def find_kinds(outputs: Arrays, samples: Samples, needs: Needs) -> dict[str, OutputKind]:
    asked = needs.options.output_kind or {}
    for name in asked.keys() - {ANY_NAME, *outputs}:
        raise InputError(f"--output-kind: the model has no output {name!r}; {nearest(name, outputs)}")
    known = {
        name: asked.get(name, asked.get(ANY_NAME, needs.facts.output_kinds.get(name))) for name in outputs
    }
    if samples.labels is not None:
        fitting = [name for name in outputs if known[name] in (None, "logits")]
        fitting = [name for name in fitting if _class_count(outputs[name], samples)]
        if fitting:
            likeliest = max(fitting, key=lambda name: _likeness(name, outputs[name], known[name], samples))
            known[likeliest] = "logits"
        else:
            samples.labels = None
            samples.notes.append("No output holds class logits that fit the labels, so they were not used.")
    if needs.classes and len(outputs) == 1:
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


def _likeness(name: str, output: np.ndarray, kind: str | None, samples: Samples) -> tuple[bool, bool, int]:
    assert samples.labels is not None
    spare = (_class_count(output, samples) or 0) - int(samples.labels.max()) - 1
    return kind == "logits", "logit" in name.lower(), -spare if spare >= 0 else -(2**31)


def check_labels(logits: list[np.ndarray], samples: Samples, needs: Needs) -> None:
    count = next(filter(None, (_class_count(output, samples) for output in logits)), None)
    if count is None:
        samples.labels = None
        return
    check_range(samples, count)
    if (named := needs.options.classes) and len(named) != count:
        raise InputError(f"--classes names {len(named)} classes, but the model has {count}")
