"""Reads the facts of an ONNX file. Runs in a worker."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from harness.core import InputError
from harness.core.storage import file_hash, value_hash
from harness.graph.edit import setting
from harness.graph.reading import precision, read_outline, side_files
from harness.inputs.sources.declared import Declared, declared_inputs
from harness.inputs.sources.facts import Facts

CLASS_NAMES = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
MAP_KEYS = ("string_vocabulary", "int64_vocabulary")


def _size(size: int | ir.SymbolicDim, axis: int) -> int | str:
    known = max(size, 0) if isinstance(size, int) else size.value
    return known or f"size{axis}"


def _declared(value: ir.Value) -> Declared:
    if value.dtype is None:  # a map, for which onnx-ir has no type
        return Declared("object", ())
    shape = None if value.shape is None else tuple(_size(n, axis) for axis, n in enumerate(value.shape))
    if isinstance(value.type, ir.SequenceType) and shape is not None:
        shape = ("batch", *shape)  # a sample is one of its members
    return Declared(value.dtype.numpy().name, shape)


def _listed(nodes: list[ir.Node], attributes: tuple[str, ...]) -> list[str | int] | None:
    """What the operators of scikit-learn's models say."""
    found = (setting(node, name) for node in nodes if node.domain == "ai.onnx.ml" for name in attributes)
    return next((list(each) for each in found if each), None)


def read_facts(path: Path) -> Facts:
    model = read_outline(path)
    files = [path, *side_files(model, path)]
    facts = Facts([], value_hash([file_hash(file) for file in files]), sum(f.stat().st_size for f in files))
    given = {str(value.name): value for value in model.graph.inputs if not value.is_initializer()}
    if not given:
        raise InputError(f"{path} takes no input")
    inputs, facts.fixed_batch = declared_inputs({name: _declared(value) for name, value in given.items()})
    for spec in inputs:
        keys = _listed(list(given[spec.name].consumers()), MAP_KEYS)
        facts.inputs.append(replace(spec, keys=tuple(keys)) if keys else spec)
    if classes := _listed(list(model.graph), CLASS_NAMES):
        if any(node.op_type == "ZipMap" for node in model.graph):  # a map comes back in its keys' order
            classes.sort()
        facts.classes, facts.task = list(map(str, classes)), "classify"
    facts.precision = precision(model)
    facts.takes_text = "input_ids" in given
    return facts
