"""Settles a model's task: from --task, from its own configuration, or from labels that allow one reading."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from harness.core import Array, Arrays, InputError, nearest
from harness.core.options import ANY_NAME, OutputKind, TaskName
from harness.inputs.data.labels import check_names, check_range
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.text import TextSamples
from harness.inputs.probe import first_rows
from harness.inputs.signature import SignatureFinder
from harness.records import Signature, TaskSpec
from harness.tasks.base import Clues, is_a_row_each
from harness.tasks.detect import LISTS
from harness.tasks.logits import class_axis
from harness.tasks.registry import TASKS, task_of
from harness.tasks.transcribe import spelled

ASKED, CONFIGURED, LABELLED = "--task", "the model's configuration", "the labels"
EXTREMES, SAMPLES_TRIED = (1, 30, -30), 8
BY_LABEL_RANK: dict[int, TaskName] = {1: "classify", 2: "tag", 3: "segment"}

Choice = tuple[TaskName, str]  # and what said so


def _class_count(output: Array, labels: Array | None) -> int | None:
    """How many classes this output scores for each label, if it can be their logits at all."""
    if labels is None or labels.dtype.kind != "i" or output.dtype.kind != "f" or not output.ndim:
        return None
    if (axis := class_axis(output.shape, labels.shape)) is None:
        return None
    if axis == output.ndim or output.shape[axis] == 1:  # a yes-or-no logit, or else a regression
        return 2 if np.isin(labels, (0, 1)).all() else None
    return int(output.shape[axis])


class TaskFinder:
    def __init__(self, finder: SignatureFinder, signature: Signature, model: ModelInputs) -> None:
        self.finder, self.signature, self.model, self.samples = finder, signature, model, finder.samples
        self.outputs = self._run(finder.rows) or {}
        asked, own = model.options.output_kind or {}, model.facts.output_kinds
        for name in asked.keys() - {ANY_NAME, *self.outputs}:
            raise InputError(
                f"--output-kind: the model has no output {name!r}; {nearest(name, self.outputs)}"
            )
        self.asked = {name: kind for name in self.outputs if (kind := asked.get(name, asked.get(ANY_NAME)))}
        self.kinds: dict[str, OutputKind] = {n: own[n] for n in self.outputs if n in own} | self.asked

    def _run(self, rows: Arrays) -> Arrays | None:
        size, outputs = len(next(iter(rows.values()))), self.finder.run(rows)
        return outputs and self.signature.output_rows(outputs, size, size)

    @cached_property
    def _at_extremes(self) -> list[Arrays]:
        """Logits leave 0 to 1 somewhere among these."""
        rows = first_rows(self.samples, self.signature.fixed_batch or SAMPLES_TRIED)
        random = np.random.default_rng(0)

        def changed(array: Array, factor: int) -> Array:
            if array.dtype.kind == "f":
                return array * array.dtype.type(factor)
            are_tokens = array.dtype.kind == "i" and array.ndim > 1 and array.max() > 1 and factor != 1
            return random.integers(0, array.max(), array.shape, array.dtype) if are_tokens else array

        tried = (self._run({name: changed(a, factor) for name, a in rows.items()}) for factor in EXTREMES)
        return [outputs for outputs in tried if outputs]

    def _is_probability(self, scores: Callable[[Arrays], Array]) -> bool:
        def is_inside(outputs: Arrays) -> bool:
            return not (((found := scores(outputs)) < 0) | (found > 1)).any()

        return is_inside(self.outputs) and all(map(is_inside, self._at_extremes))

    def _logits_for_labels(self) -> str | None:
        """The output with the fewest classes to spare, which is first of all one that is known as logits."""
        labels = self.samples.labels
        counts = {
            n: _class_count(a, labels)
            for n, a in self.outputs.items()
            if self.kinds.get(n, "logits") == "logits"
        }
        if labels is None or not (fitting := {name: count for name, count in counts.items() if count}):
            return None
        needed = len(self.samples.classes or ()) or int(labels.max()) + 1
        ranks = {
            n: (n not in self.kinds, count < needed, abs(count - needed), "logit" not in n.lower())
            for n, count in fitting.items()
        }
        best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) > 1 and best[0] not in self.kinds:
            raise InputError(
                f"{' and '.join(best)} could each hold the class logits; say which, as in "
                f"--output-kind {best[-1]}=logits"
            )
        return best[0]

    def _by_labels(self) -> TaskName | None:
        labels, floating = (
            self.samples.labels,
            [a for a in self.outputs.values() if a.dtype.kind == "f" and a.ndim],
        )
        if self.samples.annotations:
            return self.samples.annotations.task
        if labels is None:
            return None
        if logits := self._logits_for_labels():
            is_each_a_decision = labels.ndim == 2 and self.outputs[logits].shape[1:] == labels.shape[1:]
            if is_each_a_decision and (labels.sum(1) == 1).all():
                self.samples.drop_labels("with one to a sample, --task has to say classify or multi-label")
                return None
            if is_each_a_decision:
                return "multi-label"
            self.kinds[logits] = "logits"
            return BY_LABEL_RANK.get(labels.ndim - (labels.ndim == 4 and labels.shape[1] == 1))
        are_values = not self.samples.classes and not {"logits", "embeddings"} & set(self.kinds.values())
        return "regress" if are_values and sum(a[0].size == labels[0].size for a in floating) == 1 else None

    def _by_kinds(self) -> Choice | None:
        for kind, name in (("logits", "classify"), ("embeddings", "embed")):
            named = [self.outputs[each] for each, own in self.asked.items() if own == kind]
            if len(named) == 1 and is_a_row_each(named[0]):
                return name, "--output-kind"  # type: ignore[return-value]
        if self.model.classes and len(self.outputs) == 1 and not self.kinds:
            ((only, array),) = self.outputs.items()
            self.kinds[only] = "logits"
            return ("classify", "the class names") if is_a_row_each(array) else None
        return None

    def _choose(self) -> Choice | None:
        facts, samples = self.model.facts, self.samples
        if self.model.options.task:
            return self.model.options.task, ASKED
        is_overruled = any(kind != facts.output_kinds.get(name, kind) for name, kind in self.asked.items())
        is_overruled |= self.asked.keys() == self.outputs.keys() and set(self.asked.values()) == {"values"}
        if facts.task and not is_overruled:
            return facts.task, CONFIGURED
        if facts.one_score and isinstance(samples, TextSamples) and samples.are_pairs and not self.asked:
            return "rank", f"{CONFIGURED} and the pairs of texts"
        if name := self._by_labels():
            return name, LABELLED
        return self._by_kinds()

    def _fit(self, name: TaskName, origin: str) -> TaskSpec:
        model, facts, task = self.model, self.model.facts, TASKS[name]
        classes = self.samples.classes or model.classes
        is_own = (
            name == facts.task or (facts.one_score and name != "regress") or origin.startswith(CONFIGURED)
        )
        tokens = model.options.classes if name == "transcribe" else None
        clues = Clues(
            feed=self.finder.rows,
            outputs=self.outputs,
            is_probability=self._is_probability,
            labels=self.samples.labels,
            classes=classes,
            kinds=self.kinds,
            activation=facts.activation if is_own else None,
            layout=model.processors.pooling,
            vocabulary=spelled(tokens) if tokens else model.processors.vocabulary,
            class_numbers=self.samples.class_numbers,
            ignore_label=model.options.ignore_label,
        )
        fields: dict[str, Any] = {"classes": None if name in ("embed", "regress", "rank") else classes}
        return TaskSpec(name=name, origin=origin, **fields | task.fit(clues))

    def find(self, default: Choice | None = None) -> Signature:
        """`default` is for where nothing says what the task is."""
        spec = None
        if choice := self._choose() or default:
            if choice[0] == "classify" and (logits := self._logits_for_labels()):
                self.kinds[logits] = "logits"
            try:
                spec = self._fit(*choice)
            except InputError as error:
                if choice[1] == ASKED or default or self.samples.annotations:
                    raise
                if "logits" not in self.kinds.values():
                    self.samples.notes.append(f"The outputs were judged as plain values: {error}.")
        kinds = dict.fromkeys(self.outputs, "values") | self.kinds
        if spec:
            kinds |= dict.fromkeys(spec.outputs, TASKS[spec.name].kind)
        return self.signature.model_copy(update={"task": spec, "output_kinds": kinds})

    def check_labels(self, samples: Samples, signature: Signature) -> None:
        """Leaves them in the form that the task takes, or else drops them."""
        spec, model = signature.task, self.model
        if samples.annotations:
            if not spec or samples.annotations.task not in (None, spec.name):
                samples.drop_labels(f"the model's task is not {samples.annotations.task}")
                return
            samples.annotations.fit(task_of(spec).class_count(self.outputs, None), spec.layout == LISTS)
        elif spec and (shape := task_of(spec).label_shape(self.outputs)) is not None:
            if samples.labels is not None and samples.labels[0].size != np.prod(shape):
                sizes = f"{samples.labels[0].size} values, and the model gives {int(np.prod(shape))}"
                raise InputError(f"{samples.source}: each label has {sizes}")
        elif spec and spec.name == "classify":
            count = task_of(spec).class_count(self.outputs, samples.labels) or 0
            if (labels := samples.labels) is not None and labels.ndim > 1:
                is_one_hot = labels.shape[1:] == (count,) and (labels.sum(1) == 1).all() and labels.min() == 0
                if not is_one_hot:
                    raise InputError(
                        f"{samples.source}: each label has {labels[0].size} values, and classify takes one"
                    )
                samples.labels = labels.argmax(1)
            check_names(samples, count, model)
            check_range(samples, count)
        else:
            logits = [self.outputs[name] for name, kind in signature.output_kinds.items() if kind == "logits"]
            if found := next(filter(None, (_class_count(output, samples.labels) for output in logits)), None):
                check_names(samples, found, model)
                check_range(samples, found, model.options.ignore_label)
            else:
                samples.drop_labels(None if spec and spec.name == "embed" else "no output fits them")
