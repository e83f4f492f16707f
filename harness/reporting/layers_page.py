"""The layer table and its diagram."""

import re
from collections.abc import Iterator

from harness.records import Inspection, Layer
from harness.reporting import numbers
from harness.reporting.markup import Block, Bullets, Code, Table, Text

MOST_BOXES = 40  # more cannot be read, and GitHub stops drawing at 500 edges
FOLDED_PAST, MOST_WARNINGS = 20, 4


def _shape(sizes: list[int]) -> str:
    return " × ".join(map(str, sizes))


def _boxes(layers: list[Layer]) -> list[str]:
    """Each layer's box. In a large model that is its block, at the deepest level that fits."""
    if len(layers) <= MOST_BOXES:
        return [f"{index}:{layer.name}" for index, layer in enumerate(layers)]
    paths = [re.split(r"[./]", layer.name.lstrip("/")) for layer in layers]
    for depth in range(max(map(len, paths)), 0, -1):
        boxes, run = [], 0
        for index, path in enumerate(paths):
            run += index > 0 and path[:depth] != paths[index - 1][:depth]
            boxes.append(f"{run}:{'.'.join(path[:depth])}")
        if 2 < run < MOST_BOXES:
            return boxes
    step = -(-len(layers) // MOST_BOXES)
    return [f"{index // step}:{layers[index - index % step].name} and on" for index in range(len(layers))]


def mermaid(inspection: Inspection) -> str:
    def label(*lines: str) -> str:
        escaped = (re.sub(r"[^\w .×,/-]", lambda sign: f"#{ord(sign[0])};", line) for line in lines if line)
        return "<br/>".join(escaped)

    boxes = _boxes(inspection.layers)
    ids = {box: f"n{number}" for number, box in enumerate(dict.fromkeys(boxes))}
    inputs = label(*(f"{name} {_shape(shape)}" for name, shape in inspection.input_shapes.items()))
    lines, edges = {"input": f'input(["{inputs}"])'}, {}
    for box, layer in zip(boxes, inspection.layers, strict=True):
        lines[box] = f'{ids[box]}["{label(box.partition(":")[2], _shape(layer.output_shape))}"]'
        if not layer.sources and layer.output_shape:
            edges[f"input --> {ids[box]}"] = True
        for source in [ids[boxes[index]] for index in layer.sources]:
            edges[f"{source} --> {ids[box]}"] = source != ids[box]
    return "\n    ".join(["flowchart TD", *lines.values(), *(edge for edge, real in edges.items() if real)])


def layer_blocks(inspection: Inspection, fold: bool = False) -> Iterator[Block]:
    work = f"{inspection.macs:,} MACs ({inspection.flops:,} FLOPs) a sample"
    yield Text(f"{inspection.parameters:,} parameters in {inspection.bytes:,} bytes. {work}.")
    rows = [
        {
            "layer": layer.name,
            "kind": layer.kind,
            "output": _shape(layer.output_shape),
            "parameters": f"{layer.parameters:,}",
            "share": numbers.percent(layer.parameter_share, 1) if layer.parameters else "",
            "MACs": f"{layer.macs:,}",
            "MAC share": numbers.percent(layer.mac_share, 1) if layer.macs else "",
            "bytes": f"{layer.bytes:,}",
            "never active": numbers.percent(layer.dead_share, 0),
            "saturated": numbers.percent(layer.saturated_share, 0),
        }
        for layer in inspection.layers
    ]
    yield Table(rows, 3, f"All {len(rows)} layers" if fold and len(rows) > FOLDED_PAST else "")
    if inspection.shift_stability is not None:
        yield Text(f"{inspection.shift_stability:.1%} of predictions survive a shift of one pixel.")
    if fold and len(inspection.warnings) > MOST_WARNINGS:
        warnings = [{"warning": each} for each in inspection.warnings]
        yield Table(warnings, 1, f"{len(warnings)} warnings")
    else:
        yield Bullets(inspection.warnings)
    yield Code(mermaid(inspection), "mermaid", "The layers as a diagram" if fold else "")
