"""Where a file spends its time, beside FP32 and the best that the machine reaches. Runs in a worker."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.graph import costs
from harness.graph.edit import CONTRIB
from harness.graph.executed import INTEGER_KERNELS
from harness.graph.names import layer_of
from harness.graph.reading import precision, read_outline
from harness.graph.saving import one_node_model
from harness.optimize.explaining.findings import denormal_findings, speed_findings
from harness.optimize.explaining.profile import Profile, call_seconds, profile_file
from harness.records import Explanation, LayerCost, Signature

PEAK_ROWS, PEAK_WIDTH = 480, 256  # fills the kernels' tiles, and stays in the cache


def peak_rates(threads: int) -> dict[str, float]:
    """GMAC/s of onnxruntime's best kernels, on shapes that suit them."""
    square, rows = np.ones((PEAK_WIDTH, PEAK_WIDTH), np.int8), np.ones((PEAK_ROWS, PEAK_WIDTH), np.uint8)
    one, zero = np.array(1, np.float32), np.array(0, np.uint8)
    integers: Arrays = {"input_scale": one, "input_zero": zero, "weight": square, "weight_scale": one}
    integers |= {"weight_zero": zero.astype(np.int8), "output_scale": one, "output_zero": zero}

    def rate(operator: str, given: Array, weights: Arrays, **details: Any) -> float:
        model = one_node_model(operator, {"x": given}, weights, **details)
        seconds = call_seconds(model, {"x": given}, threads)
        return PEAK_ROWS * PEAK_WIDTH**2 / seconds / 1e9

    filters = integers | {"weight": square[..., None, None]}
    layout = {"channels_last": 1}
    convolution = rate("QLinearConv", rows[None, None], filters, domain=CONTRIB, attributes=layout)
    floating = rate("MatMul", rows.astype(np.float32), {"weight": square.astype(np.float32)})
    return {"FP32": floating, "INT8": max(convolution, rate("QLinearMatMul", rows, integers))}


def layer_macs(fp32: Path, feed: Arrays, signature: Signature) -> Counter[str]:
    """For the whole batch, in the order of the graph."""
    graph, macs = read_outline(fp32).graph, Counter[str]()
    batch = 1 if signature.fixed_batch else signature.batch_size(feed)
    shapes = costs.measure_shapes(
        fp32, graph, feed if signature.fixed_batch else signature.first_rows(feed, 1)
    )
    for node in graph:
        macs[layer_of(node.name or "")] += batch * costs.macs(node, shapes)
    return macs


def _kernel(profile: Profile, layer: str) -> str:
    nodes = sorted((node for node in profile.nodes if node.layer == layer), key=lambda n: not n.has_macs)
    names = (f"{node.operator} (NCHWc)" if "nchwc" in node.domain else node.operator for node in nodes)
    return ", ".join(dict.fromkeys(names))


def explain_speed(
    model: str, variant: str, path: Path, fp32: Path, feed: Arrays, threads: int, signature: Signature
) -> Explanation:
    plain = profile_file(fp32, fp32, feed, threads)
    profile = plain if path == fp32 else profile_file(path, fp32, feed, threads)
    macs, peaks = layer_macs(fp32, feed, signature), peak_rates(threads)
    plain_times, times, layers = plain.by_layer(), profile.by_layer(), []
    for name in dict.fromkeys(["(input)", *macs]):
        if name not in times and name not in plain_times:  # fused away in both
            continue
        layer = LayerCost(name=name, macs=macs[name], fp32_us=plain_times[name], variant_us=times[name])
        layer.fp32_kernel, layer.variant_kernel = _kernel(plain, name), _kernel(profile, name)
        if layer.macs and layer.variant_us:
            on_integers = any(n.layer == name and n.operator in INTEGER_KERNELS for n in profile.nodes)
            layer.gmacs_per_second = layer.macs / layer.variant_us / 1e3
            layer.share_of_peak = layer.gmacs_per_second / peaks["INT8" if on_integers else "FP32"]
        layers.append(layer)
    quantized = precision(read_outline(path)) != "fp32"
    findings = list(speed_findings(profile, macs, quantized))
    findings += denormal_findings(fp32, plain, feed, threads)
    for finding in findings:
        if finding.fault == "denormals" and path != fp32:
            finding.message = f"In FP32, {finding.message}"
    return Explanation(
        model=model,
        variant=variant,
        batch=signature.batch_size(feed),
        threads=threads,
        fp32_us=plain.microseconds,
        variant_us=profile.microseconds,
        peak_gmacs_per_second=peaks,
        layers=layers,
        findings=sorted(findings, key=lambda finding: -finding.cost_us),
    )
