"""Profiles the graph that onnxruntime really executes, and maps each node back to a layer of the model."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.core import Arrays, Budget, process_facts
from harness.core.scratch import brief_folder
from harness.evaluate.timing import calls
from harness.evaluate.timing.stats import DISTURBED_PAST
from harness.graph.edit import has_body, setting
from harness.graph.executed import FLOAT_KERNELS, INTEGER_KERNELS, open_with_graph
from harness.graph.names import layer_of
from harness.graph.operands import optional
from harness.graph.reading import read_outline
from harness.graph.saving import one_node_model
from harness.graph.session import as_given, session_options
from harness.runtimes import Target
from harness.runtimes.onnxruntime.load import load

PROFILE_SECONDS = 0.05
RUNS = Budget(PROFILE_SECONDS, 5, 200)
MOST_RUNS_FACTOR = 3
NEAR_THE_QUICKEST = 1.2
FUSED_NODES = 3  # how far after a layer the value may lie that its kernel is named after
LEAST_OWN_SHARE = 0.1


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

    def __init__(self, graph: ir.Graph) -> None:
        nodes = [node for node in graph.all_nodes() if not has_body(node)]
        self.makers = {name: node for node in nodes for name in _names(node)}
        self.layers = {layer_of(node.name or "") for node in nodes}

    def _known(self, name: str) -> ir.Node | None:
        name = name.removeprefix("fused ")
        ends = [len(name), *(end for end in range(len(name) - 1, 0, -1) if name[end] in "_/")]
        return next((self.makers[name[:end]] for end in ends if name[:end] in self.makers), None)

    def find(self, node: ir.Node, has_macs: bool) -> str | None:
        known = next(filter(None, map(self._known, _names(node))), None)
        if known is None:
            return layer if (layer := layer_of(node.name or "")) in self.layers else None
        chain = [known]
        while has_macs and len(chain) <= FUSED_NODES and chain[-1].predecessors():
            chain.append(chain[-1].predecessors()[0])
        return layer_of(next((each for each in chain if optional(each, "weight")), known).name or "")


def _names(node: ir.Node) -> list[str]:
    return list(filter(None, [node.name, *(value.name for value in node.outputs)]))


def _quickest(times: Any) -> float:
    """The mean of those near the quickest. The rest were cold, or lost the CPU to another program."""
    times = np.asarray(times)
    return float(times[times <= NEAR_THE_QUICKEST * (np.percentile(times, 10, method="lower") + 1)].mean())


def call_seconds(model: Path | bytes, feed: Arrays, threads: int) -> float:
    call = load(Target(model), threads).bind(feed)  # type: ignore[arg-type]
    return _quickest(calls.time_calls(call, max(PROFILE_SECONDS, 3 * calls.settle(call)))) / 1e9


def _events(
    path: Path, feed: Arrays, threads: int, wanted: int
) -> tuple[ir.Graph, dict[str, list[dict]], int]:
    """The last is the number of runs, which grows where some are disturbed."""
    with brief_folder() as folder:
        options = session_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session, graph = open_with_graph(path, options)
        runs = clean = 0
        while runs < wanted or (2 * clean < wanted and runs < MOST_RUNS_FACTOR * wanted):
            lost_share = process_facts.watch_cpu()
            session.run(None, as_given(session, feed))
            runs, clean = runs + 1, clean + ((lost_share() or 0) <= DISTURBED_PAST)
        events: dict[str, list[dict]] = defaultdict(list)
        for event in json.loads(Path(session.end_profiling()).read_bytes(), strict=False):
            if event["cat"] == "Node":
                events[event["name"].removesuffix("_kernel_time")].append(event)
    return graph, events, runs


def _node_cost(node: ir.Node, events: list[dict]) -> NodeCost:
    shapes = [shape for output in events[0]["args"].get("output_type_shape", []) for shape in output.values()]
    # The profiler rounds down to whole microseconds.
    microseconds = 0.5 + _quickest([event["dur"] for event in events])
    cost = NodeCost("", node.op_type, node.domain, microseconds, math.prod(shapes[0]) if shapes else 0)
    if (weight := optional(node, "weight")) and (tensor := weight.const_value):
        cost.weight_shape, cost.weight_bytes = tuple(tensor.shape.numpy()), tensor.nbytes
        cost.groups = setting(node, "group", 1)
    if (zero := optional(node, "input_zero")) and zero.const_value:
        cost.input_type = zero.const_value.dtype.name.lower()
    return cost


def profile_file(path: Path, fp32: Path, feed: Arrays, threads: int) -> Profile:
    seconds = call_seconds(path, feed, threads)
    nothing = {"x": np.zeros(1, np.float32)}
    idle = one_node_model("Identity", nothing, {})
    graph, events, runs = _events(path, feed, threads, RUNS.count(seconds))
    layers, nodes = _Layers(read_outline(fp32).graph), []
    layer_behind: dict[ir.Value | None, str] = {}
    for node in graph.all_nodes():
        if has_body(node) or not (own_events := events.get(node.name or "")):
            continue
        cost = _node_cost(node, own_events)
        cost.microseconds *= len(own_events) / runs  # a node in a loop runs more than once
        before = next((layer_behind[value] for value in node.inputs if value in layer_behind), "(input)")
        cost.layer = layers.find(node, cost.has_macs) or before
        layer_behind |= dict.fromkeys(node.outputs, cost.layer)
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
        times = np.array([node.microseconds for node in profile.nodes])
        total = profile.microseconds - profile.overhead
        added = np.clip((times.sum() - total) / len(times), 0, times.min())
        times = np.maximum(times - added, LEAST_OWN_SHARE * times)
        for node, time in zip(profile.nodes, times * total / times.sum(), strict=True):
            node.microseconds = float(time)
