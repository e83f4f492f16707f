"""Where a variant loses time and accuracy."""

from collections.abc import Iterator

from harness.records import Explanation
from harness.reporting import numbers
from harness.reporting.layers_page import FOLDED_PAST
from harness.reporting.markup import Block, Bullets, Heading, Picture, Table, Text

LAYER_PLOT = "layers.png"
SHORT_FINDINGS = 4


def why(
    explanation: Explanation, most: int | None = SHORT_FINDINGS, plot: str = LAYER_PLOT
) -> Iterator[Block]:
    where, name = numbers.cell(explanation.batch, explanation.threads), explanation.variant
    own, fp32 = numbers.duration(explanation.variant_us), numbers.duration(explanation.fp32_us)
    method = "A profile shares those times out among the layers."
    yield Text(f"At {where}, {name} takes {own} a call, and FP32 {fp32}. {method}")
    shown = explanation.findings[:most]
    findings = [f"{numbers.duration(each.cost_us, 2)} ({each.share:.0%}): {each.message}" for each in shown]
    if explanation.accuracy_culprits:
        culprits = ", ".join(explanation.accuracy_culprits)
        findings.append(f"Most of the quantization error comes from {culprits}.")
    yield Bullets(findings or ["No layer stands out."])
    yield Picture(plot, "The time of each layer, in FP32 and in this variant")


def explanation_page(explanation: Explanation) -> Iterator[Block]:
    yield Heading(f"{explanation.model}: where {explanation.variant} loses time and accuracy", 1)
    yield from why(explanation, None, "explain.png")
    peaks = explanation.peak_gmacs_per_second
    rates = (f"{numbers.rounded(rate, 2)} GMAC/s in {kind}" for kind, rate in peaks.items())
    yield Text(f"The best that this machine reaches: {', '.join(rates)}.")
    yield Table(
        [
            {
                "layer": layer.name,
                "FP32 kernel": layer.fp32_kernel,
                "kernel": layer.variant_kernel,
                "FP32 time": numbers.duration(layer.fp32_us or None, 2),
                "time": numbers.duration(layer.variant_us or None, 2),
                "GMAC/s": numbers.rounded(layer.gmacs_per_second, 2),
                "of the best": numbers.percent(layer.share_of_peak, 0),
                "its output": numbers.decibels(layer.sqnr_db),
                "model, if it alone is quantized": numbers.decibels(layer.alone_sqnr_db),
            }
            for layer in explanation.layers
        ],
        text_columns=3,
        folded_as=f"All {len(explanation.layers)} layers" if len(explanation.layers) > FOLDED_PAST else "",
    )
