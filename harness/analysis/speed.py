"""Where a file spends its time, beside FP32 and the best that the machine reaches. Runs in a worker."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from harness.analysis.findings import denormal_findings, speed_findings
from harness.analysis.profile import Profile, call_seconds, one_node_model, profile_file
from harness.arrays import Array, Arrays
from harness.graph import costs
from harness.graph.executed import INTEGER_KERNELS
from harness.graph.names import layer_of
from harness.records.explanation import Explanation, LayerCost
from harness.sources import onnx_file

PEAK_ROWS, PEAK_WIDTH = 480, 256  # fills the kernels' tiles, and stays in the cache


def peak_rates(threads: int) -> dict[str, float]:
    """GMAC/s of onnxruntime's best kernels, on shapes that suit them."""
    square, one, zero = np.ones((PEAK_WIDTH, PEAK_WIDTH)), np.array(1, np.float32), np.array(0, np.uint8)
    rows = np.ones((PEAK_ROWS, PEAK_WIDTH))
    integers: Arrays = {"w": square.astype(np.int8), "one": one, "zero": zero, "none": zero.astype(np.int8)}
    operands = ["x", "one", "zero", "w", "one", "none", "one", "zero"]
    make = onnx.helper.make_node
    trials: list[tuple[str, onnx.NodeProto, Array, Arrays]] = [
        (
            "FP32",
            make("MatMul", ["x", "w"], ["y"]),
            rows.astype(np.float32),
            {"w": square.astype(np.float32)},
        ),
        ("INT8", make("QLinearMatMul", operands, ["y"]), rows.astype(np.uint8), integers),
        (
            "INT8",
            make("QLinearConv", operands, ["y"], domain="com.microsoft", channels_last=1),
            rows.astype(np.uint8)[None, None],
            integers | {"w": integers["w"][..., None, None]},
        ),
    ]
    rates: dict[str, float] = {}
    for kind, node, given, weights in trials:
        seconds = call_seconds(one_node_model(node, {"x": given}, weights), {"x": given}, threads)
        rates[kind] = max(rates.get(kind, 0), PEAK_ROWS * PEAK_WIDTH**2 / seconds / 1e9)
    return rates


def layer_macs(fp32: Path, feed: Arrays, free_batch: bool) -> Counter[str]:
    """For the whole batch, in the order of the graph."""
    graph, macs = onnx_file.read_graph(fp32).graph, Counter[str]()
    batch = len(next(iter(feed.values()))) if free_batch else 1
    shapes = costs.measure_shapes(fp32, graph, {n: a[:1] for n, a in feed.items()} if free_batch else feed)
    for node in graph.node:
        macs[layer_of(node.name)] += batch * costs.macs(node, shapes)
    return macs


def _kernel(profile: Profile, layer: str) -> str:
    nodes = sorted(
        (node for node in profile.nodes if node.layer == layer), key=lambda node: not node.has_macs
    )
    return ", ".join(dict.fromkeys(n.operator + " (NCHWc)" * n.domain.endswith("nchwc") for n in nodes))


def explain_speed(
    model: str,
    variant: str,
    path: Path,
    fp32: Path,
    feed: Arrays,
    threads: int,
    free_batch: bool,
    scratch: Path,
) -> Explanation:
    plain = profile_file(fp32, fp32, feed, threads)
    profile = plain if path == fp32 else profile_file(path, fp32, feed, threads)
    macs, peaks = layer_macs(fp32, feed, free_batch), peak_rates(threads)
    plain_times, times, layers = plain.by_layer(), profile.by_layer(), []
    for name in dict.fromkeys(["(input)", *macs]):
        if name not in times and name not in plain_times:  # fused away in both
            continue
        layer = LayerCost(name=name, macs=macs[name], fp32_us=plain_times[name], variant_us=times[name])
        layer.fp32_kernel, layer.variant_kernel = _kernel(plain, name), _kernel(profile, name)
        if layer.macs and layer.variant_us:
            on_integers = any(
                node.layer == name and node.operator in INTEGER_KERNELS for node in profile.nodes
            )
            layer.gmacs_per_second = layer.macs / layer.variant_us / 1e3
            layer.share_of_peak = layer.gmacs_per_second / peaks["INT8" if on_integers else "FP32"]
        layers.append(layer)
    quantized = onnx_file.precision(onnx_file.read_graph(path)) == "lower"
    findings = [
        *speed_findings(profile, macs, quantized),
        *denormal_findings(fp32, plain, feed, threads, scratch),
    ]
    for finding in findings:
        finding.message = "In FP32, " * (finding.fault == "denormals" and path != fp32) + finding.message
    return Explanation(
        model=model,
        variant=variant,
        batch=len(next(iter(feed.values()))),
        threads=threads,
        fp32_us=plain.microseconds,
        variant_us=profile.microseconds,
        peak_gmacs_per_second=peaks,
        layers=layers,
        findings=sorted(findings, key=lambda finding: -finding.cost_us),
    )
