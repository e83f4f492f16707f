"""Faults in an executed graph, in plain words, each with its measured cost."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from harness.core import Arrays, some
from harness.core.scratch import brief_folder
from harness.graph.executed import FLOAT_KERNELS
from harness.graph.passes.denormals import flush
from harness.graph.passes.four_bit_weights import PAST_THE_CACHE_BYTES
from harness.graph.reading import read_model
from harness.graph.saving import save
from harness.optimize.explaining.profile import NodeCost, Profile, call_seconds
from harness.records import Fault, Finding

CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
LAYOUT_CHANGES = ("Transpose", "ReorderInput", "ReorderOutput")
MEMORY_BOUND_MACS_PER_BYTE = 8
OVERHEAD_SHARE = 0.15
NAMES_SHOWN = 3


def _off_the_fast_kernel(node: NodeCost) -> str | None:
    """Why, by the conditions in onnxruntime's qlinearconv.cc and convsym.cpp."""
    if node.operator == "ConvInteger":
        return "it is quantized dynamically"
    if node.operator != "QLinearConv" or not node.weight_shape:
        return None
    filters, depth = node.weight_shape[:2]
    if node.input_type == "int8":
        return "its input is int8, not uint8"
    if node.groups > 1:
        depthwise = depth == 1 and filters == node.groups
        if depthwise and filters % 16 == 0:
            return None
        return "it is grouped, and not depthwise on a multiple of 16 channels"
    if depth % 4:
        return f"its {depth} input channel{'s are' if depth > 1 else ' is'} not a multiple of 4"
    if filters < 16 or filters % 4:
        return f"its {filters} filters are fewer than 16 or not a multiple of 4"
    return None


def _finding(fault: Fault, layers: list[str], cost: float, profile: Profile, message: str) -> Finding:
    return Finding(
        fault=fault, layers=layers, cost_us=cost, share=cost / profile.microseconds, message=message
    )


def speed_findings(profile: Profile, macs: Mapping[str, int], quantized: bool) -> Iterator[Finding]:
    """`macs` are those of each layer, for the whole batch."""

    def finding(fault: Fault, matches: Callable[[NodeCost], object], message: str) -> Iterator[Finding]:
        if nodes := sorted(filter(matches, profile.nodes), key=lambda node: -node.microseconds):
            layers = list(dict.fromkeys(node.layer for node in nodes))
            cost = sum(node.microseconds for node in nodes)
            text = message.format(layers=some(layers, NAMES_SHOWN), count=len(nodes))
            yield _finding(fault, layers, cost, profile, text)

    for cause in dict.fromkeys(filter(None, map(_off_the_fast_kernel, profile.nodes))):
        yield from finding(
            "slow-convolution",
            lambda node, cause=cause: _off_the_fast_kernel(node) == cause,  # type: ignore[misc]
            f"{{layers}} misses the fast integer kernel, because {cause}. Tuning tries wider forms of it.",
        )
    yield from finding(
        "float-layer",
        lambda node: quantized and node.operator in FLOAT_KERNELS,
        "{layers} runs in float, though the file is INT8. Tuning tries integer kernels where it can.",
    )
    yield from finding(
        "unfused-quantize",
        lambda node: node.operator in CONVERSIONS and not node.at_an_end,
        "Values go to or from float between layers ({count} unfused nodes), at {layers}. "
        "Tuning quantizes only where an integer kernel follows.",
    )
    yield from finding(
        "layout",
        lambda node: node.operator in LAYOUT_CHANGES,
        "Layout changes only move data, at {layers}. Tuning folds those that it can into the weights.",
    )
    yield from finding(
        "memory-bound",
        lambda node: (
            node.weight_bytes >= PAST_THE_CACHE_BYTES
            and macs.get(node.layer, 0) <= MEMORY_BOUND_MACS_PER_BYTE * node.weight_bytes
        ),
        "{layers} is bound by memory: each weight is read to be used only a few times. "
        "A larger batch or smaller weights would help, and tuning tries 4 bits.",
    )
    if profile.overhead / profile.microseconds >= OVERHEAD_SHARE:
        message = "The call itself costs this much, whatever the graph. Only a larger batch spreads it."
        yield _finding("call-overhead", [], profile.overhead, profile, message)


def denormal_findings(path: Path, profile: Profile, feed: Arrays, threads: int) -> Iterator[Finding]:
    """Their cost is measured, on a copy with zeros in their place: some CPUs hardly mind them."""
    model = read_model(path)
    if layers := flush(model):
        with brief_folder() as folder:
            save(model, flushed := folder / "flushed.onnx")
            cost = max(0, profile.microseconds - 1e6 * call_seconds(flushed, feed, threads))
        named = some(layers, NAMES_SHOWN)
        message = f"{named} has denormal weights, on which many CPUs crawl. Tuning tries zeros."
        yield _finding("denormals", layers, cost, profile, message)
