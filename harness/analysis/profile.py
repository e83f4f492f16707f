"""Profiles the graph that onnxruntime really executes, and maps each node back to a layer of the model."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from harness.arrays import Arrays
from harness.budget import Budget
from harness.graph import costs
from harness.graph.executed import FLOAT_KERNELS, INTEGER_KERNELS, all_nodes, open_with_graph
from harness.graph.names import layer_of
from harness.measure import bench, facilities
from harness.measure.stats import DISTURBED_PAST
from harness.runtimes import Target, ort
from harness.scratch import brief_folder
from harness.sources.onnx_file import read_graph

PROFILE_SECONDS = 0.05
RUNS = Budget(PROFILE_SECONDS, 5, 200)
MOST_RUNS_FACTOR = 3
NEAR_THE_QUICKEST = 1.2
FUSED_NODES = 3  # how far after a layer the value may lie that its kernel is named after
LEAST_OWN_SHARE = 0.1
DATA_INPUT_TYPES: dict[int, str] = {onnx.TensorProto.INT8: "int8", onnx.TensorProto.UINT8: "uint8"}


@dataclass
class NodeCost:
    layer: str
    operator: str
    domain: str
    microseconds: float
    values: int  # in its first output
    weight_shape: tuple[int, ...] = ()
    weight_bytes: int = 0
    groups: int = 1
    input_type: str = ""
    at_an_end: bool = False  # before the first layer with weights, or after the last

    @property
    def has_macs(self) -> bool:
        return self.operator in FLOAT_KERNELS | INTEGER_KERNELS


@dataclass
class Profile:
    nodes: list[NodeCost]
    microseconds: float  # of a call, with the profiler off
    overhead: float  # of a call to a graph that does nothing

    def by_layer(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for node in self.nodes:
            totals[node.layer] += node.microseconds
        return totals


class _Layers:
    """onnxruntime and its quantizer name a new node or value by extending the name of an old one."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.makers = {name: node for node in all_nodes(graph) for name in (node.name, *node.output) if name}
        self.layers = {layer_of(node.name) for node in all_nodes(graph)}

    def _known(self, name: str) -> onnx.NodeProto | None:
        name = name.removeprefix("fused ")
        ends = [len(name), *(end for end in range(len(name) - 1, 0, -1) if name[end] in "_/")]
        return next((self.makers[name[:end]] for end in ends if name[:end] in self.makers), None)

    def find(self, node: onnx.NodeProto, has_macs: bool) -> str | None:
        known = next(filter(None, map(self._known, (node.name, *node.output))), None)
        if known is None:
            return layer_of(node.name) if layer_of(node.name) in self.layers else None
        earlier: onnx.NodeProto | None = known
        for _ in range(FUSED_NODES + 1) if has_macs else ():
            if earlier is None or earlier.op_type in costs.WEIGHT_INPUT:
                known = earlier or known
                break
            earlier = next((self.makers[name] for name in earlier.input if name in self.makers), None)
        return layer_of(known.name)


def _quickest(times: Any) -> float:
    """The mean of those near the quickest. The rest were cold, or lost the CPU to another program."""
    times = np.asarray(times)
    return float(times[times <= NEAR_THE_QUICKEST * (np.percentile(times, 10, method="lower") + 1)].mean())


def call_seconds(model: Path | bytes, feed: Arrays, threads: int) -> float:
    call = ort.load(Target(model), threads).bind(feed)  # type: ignore[arg-type]
    return _quickest(bench.time_calls(call, max(PROFILE_SECONDS, 3 * bench.settle(call)))) / 1e9


def one_node_model(node: onnx.NodeProto, feed: Arrays, weights: Arrays) -> bytes:
    make = onnx.helper
    inputs = [
        make.make_tensor_value_info(n, make.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for n, a in feed.items()
    ]
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = make.make_graph([node], "one", inputs, [onnx.ValueInfoProto(name=node.output[0])], tensors)
    imports = [make.make_opsetid("", 18), make.make_opsetid("com.microsoft", 1)]
    return make.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()


def _events(
    path: Path, feed: Arrays, threads: int, wanted: int
) -> tuple[onnx.GraphProto, dict[str, list[dict]], int]:
    """The last is the number of runs, which grows where some are disturbed."""
    with brief_folder() as folder:
        options = ort.session_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session, graph = open_with_graph(path, options)
        runs = clean = 0
        while runs < wanted or (2 * clean < wanted and runs < MOST_RUNS_FACTOR * wanted):
            lost_share = facilities.watch_cpu()
            session.run(None, {value.name: feed[value.name] for value in session.get_inputs()})
            runs, clean = runs + 1, clean + ((lost_share() or 0) <= DISTURBED_PAST)
        events: dict[str, list[dict]] = defaultdict(list)
        for event in json.loads(Path(session.end_profiling()).read_bytes(), strict=False):
            if event["cat"] == "Node":
                events[event["name"].removesuffix("_kernel_time")].append(event)
    return graph, events, runs


def _node_cost(node: onnx.NodeProto, events: list[dict], tensors: dict[str, onnx.TensorProto]) -> NodeCost:
    shapes = [shape for output in events[0]["args"].get("output_type_shape", []) for shape in output.values()]
    # The profiler rounds down to whole microseconds.
    cost = NodeCost("", node.op_type, node.domain, 0.5 + _quickest([event["dur"] for event in events]), 0)
    cost.values = math.prod(shapes[0]) if shapes else 0
    place = costs.WEIGHT_INPUT.get(node.op_type, len(node.input))
    if place < len(node.input) and (weight := tensors.get(node.input[place])):
        cost.weight_shape, cost.groups = tuple(weight.dims), costs.attributes(node).get("group", 1)
        cost.weight_bytes = (
            math.prod(weight.dims) * onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
        )
    if node.op_type == "QLinearConv" and node.input[2] in tensors:
        cost.input_type = DATA_INPUT_TYPES.get(tensors[node.input[2]].data_type, "")
    return cost


def profile_file(path: Path, fp32: Path, feed: Arrays, threads: int) -> Profile:
    seconds = call_seconds(path, feed, threads)
    nothing = {"x": np.zeros(1, np.float32)}
    idle = one_node_model(onnx.helper.make_node("Identity", ["x"], ["y"]), nothing, {})
    graph, events, runs = _events(path, feed, threads, RUNS.count(seconds))
    layers, tensors = _Layers(read_graph(fp32).graph), {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    layer_behind: dict[str, str] = {}
    for node in all_nodes(graph):
        if not (own_events := events.get(node.name)):
            continue
        cost = _node_cost(node, own_events, tensors)
        cost.microseconds *= len(own_events) / runs  # a node in a loop runs more than once
        before = next((layer_behind[name] for name in node.input if name in layer_behind), "(input)")
        cost.layer = layers.find(node, cost.has_macs) or before
        layer_behind |= dict.fromkeys(node.output, cost.layer)
        nodes.append(cost)
    places = [place for place, node in enumerate(nodes) if node.has_macs] or [0]
    for place, each in enumerate(nodes):
        each.at_an_end = not places[0] <= place <= places[-1]
    profile = Profile(nodes, 1e6 * seconds, 1e6 * min(call_seconds(idle, nothing, threads), 0.9 * seconds))
    _take_out_profiler(profile)
    return profile


def _take_out_profiler(profile: Profile) -> None:
    """It adds the same to every node. What is left is scaled to the time of an unprofiled call."""
    if profile.nodes:
        times, total = (
            np.array([node.microseconds for node in profile.nodes]),
            profile.microseconds - profile.overhead,
        )
        added = np.clip((times.sum() - total) / len(times), 0, times.min())
        times = np.maximum(times - added, LEAST_OWN_SHARE * times)
        for node, time in zip(profile.nodes, times * total / times.sum(), strict=True):
            node.microseconds = float(time)
