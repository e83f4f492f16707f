"""Where a variant loses time and accuracy."""

from collections.abc import Iterator

from harness.records.explanation import Explanation
from harness.rendering import figures
from harness.rendering.layers_page import FOLDED_PAST
from harness.rendering.markup import Block, Bullets, Heading, Picture, Table, Text

LAYER_PLOT = "layers.png"
SHORT_FINDINGS = 4


def why(
    explanation: Explanation, most: int | None = SHORT_FINDINGS, plot: str = LAYER_PLOT
) -> Iterator[Block]:
    yield Text(
        f"At {figures.cell(explanation.batch, explanation.threads)}, {explanation.variant} takes "
        f"{figures.duration(explanation.variant_us)} a call, "
        f"and FP32 {figures.duration(explanation.fp32_us)}. "
        "A profile shares those times out among the layers."
    )
    findings = [
        f"{figures.duration(finding.cost_us, 2)} ({finding.share:.0%}): {finding.message}"
        for finding in explanation.findings[:most]
    ]
    if explanation.accuracy_culprits:
        findings.append(
            f"Most of the quantization error comes from {', '.join(explanation.accuracy_culprits)}."
        )
    yield Bullets(findings or ["No layer stands out."])
    yield Picture(plot, "The time of each layer, in FP32 and in this variant")


def explanation_page(explanation: Explanation) -> Iterator[Block]:
    yield Heading(f"{explanation.model}: where {explanation.variant} loses time and accuracy", 1)
    yield from why(explanation, None, "explain.png")
    rates = (
        f"{figures.rounded(rate, 2)} GMAC/s in {kind}"
        for kind, rate in explanation.peak_gmacs_per_second.items()
    )
    yield Text(f"The best that this machine reaches: {', '.join(rates)}.")
    yield Table(
        [
            {
                "layer": layer.name,
                "FP32 kernel": layer.fp32_kernel,
                "kernel": layer.variant_kernel,
                "FP32 time": figures.duration(layer.fp32_us or None, 2),
                "time": figures.duration(layer.variant_us or None, 2),
                "GMAC/s": figures.rounded(layer.gmacs_per_second, 2),
                "of the best": figures.percent(layer.share_of_peak, 0),
                "its output": figures.decibels(layer.sqnr_db),
                "model, if it alone is quantized": figures.decibels(layer.alone_sqnr_db),
            }
            for layer in explanation.layers
        ],
        text_columns=3,
        folded_as=f"All {len(explanation.layers)} layers" if len(explanation.layers) > FOLDED_PAST else "",
    )
