"""Reads the facts of an ONNX file. Runs in a worker."""

from pathlib import Path

import onnx_ir as ir

from harness.core import InputError
from harness.core.storage import file_hash, value_hash
from harness.graph.reading import precision, read_outline, side_files
from harness.inputs.sources.facts import Facts, InputSpec


def read_facts(path: Path) -> Facts:
    model = read_outline(path)
    files = [path, *side_files(model, path)]
    facts = Facts([], value_hash([file_hash(file) for file in files]), sum(f.stat().st_size for f in files))
    for value in model.graph.inputs:
        if value.is_initializer():
            continue
        if not value.shape or not isinstance(value.type, ir.TensorType):
            raise InputError(f"{path}: the input {value.name} has no batch axis, which the harness needs")
        batch, *sizes = (_size(size, axis) for axis, size in enumerate(value.shape))
        facts.inputs.append(InputSpec(str(value.name), value.type.dtype.numpy().name, tuple(sizes)))
        facts.fixed_batch = batch if isinstance(batch, int) else facts.fixed_batch
    if not facts.inputs:
        raise InputError(f"{path} takes no input")
    facts.precision = precision(model)
    facts.takes_text = "input_ids" in {spec.name for spec in facts.inputs}
    return facts


def _size(size: int | ir.SymbolicDim, axis: int) -> int | str:
    known = max(size, 0) if isinstance(size, int) else size.value
    return known or f"size{axis}"
