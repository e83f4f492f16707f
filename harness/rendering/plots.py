"""Plots. Each has its own white ground, and tells series apart by shape or label as well as colour."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from harness.records.explanation import Explanation
from harness.records.results import Results
from harness.records.training import Training
from harness.records.tuning import TunedFile
from harness.rendering import figures
from harness.rendering.markup import printable
from harness.rendering.results_page import shown_name

# Okabe and Ito's colours, which stay distinct without full colour vision.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#B8B8B8"
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", BLUE, ORANGE, "#CC79A7")
MARKERS = "osD^v<>PX*hp"
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
}
LONGEST_LABEL = 40
MOST_LAYERS, MOST_COLUMNS = 16, 4


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(matplotlib.rcParamsDefault | STYLE | {"backend": "agg"}):
        figure = Figure(figsize=(width, height), layout="constrained", facecolor="white")
        yield figure
        figure.savefig(path, dpi=120, metadata={"Software": None})


def _label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= LONGEST_LABEL else "…" + text[1 - LONGEST_LABEL :]


def plot_speedups(results: Results, path: Path) -> None:
    cells = sorted({(timing.threads, timing.batch) for timing in results.timings})
    names = list(dict.fromkeys(timing.variant for timing in results.timings))
    names.sort(key=[variant.name for variant in results.variants].index)
    shipped = {(choice.threads, choice.batch): choice.variant for choice in results.recommendations}
    columns = len({batch for _, batch in cells})
    columns = min(MOST_COLUMNS, columns if columns > 1 else len(cells))
    rows = -(-len(cells) // columns)
    with _figure(path, 3 + 1.9 * max(columns, 2), 0.7 + rows * (0.55 + 0.22 * len(names))) as figure:
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
        for panel, (threads, batch) in zip(panels, cells, strict=False):
            timings = [t for t in results.timings if (t.threads, t.batch) == (threads, batch)]
            for timing in timings:
                ship, place = shipped.get((threads, batch)) == timing.variant, names.index(timing.variant)
                usable = results.variant(timing.variant).at(batch, threads).status == "ok"
                reach = np.abs(
                    [[timing.speedup - timing.speedup_low], [timing.speedup_high - timing.speedup]]
                )
                style = (
                    {"color": BLUE if ship else GREY}
                    if usable
                    else {"fill": False, "hatch": "////", "edgecolor": GREY}
                )
                panel.barh(
                    place, timing.speedup, 0.7, xerr=reach, error_kw={"linewidth": 1, "capsize": 2}, **style
                )
                text = (
                    f" {figures.times(timing.speedup, figures.digits_of(timing))}×{' ship' if ship else ''}"
                )
                end = min(timing.speedup_high, 1.5 * timing.speedup)
                panel.text(end, place, text, va="center", fontsize=8, weight="bold" if ship else "normal")
            panel.set_xlim(0, 1.6 * max(min(t.speedup_high, 1.5 * t.speedup) for t in timings))
            panel.set_title(figures.cell(batch, threads), fontsize=9)
        for panel in panels[len(cells) :]:
            panel.set_visible(False)
        panels[0].set_yticks(range(len(names)), [_label(shown_name(results.variant(name))) for name in names])
        panels[0].invert_yaxis()
        figure.supxlabel(f"speedup over {_label(results.baseline)} (×), with 95% intervals", fontsize=9)


def plot_latencies(results: Results, path: Path) -> None:
    thread_counts = sorted({timing.threads for timing in results.timings})
    batches = sorted({timing.batch for timing in results.timings})
    with _figure(path, 2.6 + 3.6 * min(len(thread_counts), 3), 3.6) as figure:
        panels = figure.subplots(1, len(thread_counts), sharey=True, squeeze=False)[0]
        legend = {}
        for panel, threads in zip(panels, thread_counts, strict=True):
            for variant, colour, marker in zip(results.variants, cycle(COLOURS), cycle(MARKERS)):
                if rows := [t for t in results.timings if (t.variant, t.threads) == (variant.name, threads)]:
                    times = np.array([row.median_us for row in rows])
                    ends = np.array(
                        [[row.speedup / row.speedup_high, row.speedup / row.speedup_low] for row in rows]
                    )
                    reach = np.abs(ends.T - 1) * times
                    line = panel.errorbar(
                        [row.batch for row in rows], times, reach, color=colour, marker=marker, ms=5, lw=1
                    )
                    legend[variant.name] = (line, _label(shown_name(variant)))
            panel.set(xscale="log", yscale="log", xlabel="batch size", title=figures.count(threads, "thread"))
            panel.set_xticks(batches, list(map(str, batches)))
            panel.minorticks_off()
            panel.grid(axis="y")
        panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panels[0].yaxis.set_major_formatter(FuncFormatter(lambda value, _: figures.duration(value)))
        panels[0].yaxis.set_minor_formatter(NullFormatter())
        panels[0].set_ylabel("time of a call, with 95% intervals")
        figure.legend(*zip(*legend.values(), strict=True), loc="outside right center")


def plot_layers(explanation: Explanation, path: Path) -> None:
    costliest = sorted(explanation.layers, key=lambda layer: -max(layer.fp32_us, layer.variant_us))[
        :MOST_LAYERS
    ]
    layers = [
        layer for layer in explanation.layers if layer in costliest and layer.fp32_us + layer.variant_us
    ]
    places = np.arange(len(layers))
    with _figure(path, 7.5, 1.2 + 0.36 * len(layers)) as figure:
        panel = figure.subplots()
        panel.barh(places - 0.2, [layer.fp32_us for layer in layers], 0.38, color=GREY, label="FP32")
        if explanation.variant != "ort-fp32":
            panel.barh(
                places + 0.2,
                [x.variant_us for x in layers],
                0.38,
                color=BLUE,
                label=_label(explanation.variant),
            )
        panel.set_yticks(places, [_label(layer.name) for layer in layers])
        panel.invert_yaxis()
        panel.set_xlabel(f"time in a call (µs), at {figures.cell(explanation.batch, explanation.threads)}")
        panel.grid(axis="x")
        figure.legend(loc="outside upper center", ncols=2)


def plot_trade_off(tuned: TunedFile, path: Path) -> None:
    trials = [t for t in tuned.trials if t.speedup and t.parity and t.parity.sqnr_db is not None]
    levels = {id(t): t.parity.sqnr_db for t in trials if t.parity and t.parity.sqnr_db is not None}
    top = 5 + max([level for level in levels.values() if level < 70], default=40)
    series: dict[str, Any] = {
        "passes": ([t for t in trials if t.parity and t.parity.passed], {"marker": "o", "color": BLUE}),
        "misses parity or its margin": (
            [t for t in trials if t.parity and not t.parity.passed],
            {"marker": "x", "color": ORANGE},
        ),
        "chosen": (
            [t for t in trials if t.name == tuned.choice][-1:],
            {"marker": "s", "s": 150, "facecolor": "none", "edgecolor": "black"},
        ),
    }
    with _figure(path, 7, 3.8) as figure:
        panel = figure.subplots()
        for label, (members, style) in series.items():
            panel.scatter(
                [t.speedup for t in members], [min(levels[id(t)], top) for t in members], label=label, **style
            )
        confirmed = [min(levels[id(t)], top) for t in series["chosen"][0]]
        reach = [[tuned.speedup - tuned.speedup_low], [tuned.speedup_high - tuned.speedup]]
        for level in confirmed:
            panel.errorbar(
                tuned.speedup,
                level,
                xerr=reach,
                fmt="D",
                color="black",
                ms=4,
                capsize=3,
                label="timed afresh (95%)",
            )
        panel.axhline(top, color=GREY, linewidth=1, linestyle=":", zorder=0)
        panel.annotate(
            "FP32 accuracy",
            (1, top),
            xycoords=("axes fraction", "data"),
            ha="right",
            va="top",
            color="#555555",
        )
        panel.set(xlabel="speedup over FP32 (×)", ylabel="signal to noise on validation rows (dB)")
        panel.grid()
        figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handletextpad=0.3)


def plot_curve(training: Training, path: Path) -> None:
    epochs = [row.epoch for row in training.curve]
    with _figure(path, 8, 3.2) as figure:
        loss, accuracy = figure.subplots(1, 2)
        loss.plot(
            epochs,
            [row.train_loss for row in training.curve],
            "--",
            color=ORANGE,
            label="training, augmented",
        )
        loss.plot(epochs, [row.validation_loss for row in training.curve], color=BLUE, label="validation")
        accuracy.plot(epochs, [100 * row.validation_accuracy for row in training.curve], color=BLUE)
        for panel, quantity in (
            (loss, "cross-entropy, with label smoothing"),
            (accuracy, "validation accuracy (%)"),
        ):
            panel.axvline(
                training.chosen_epoch, color="black", linewidth=1, linestyle=":", label="checkpoint"
            )
            panel.set(xlabel="epoch", ylabel=quantity)
            panel.grid(axis="y")
        loss.legend()


def plot_confusion(training: Training, path: Path) -> None:
    counts = np.array(training.confusion)
    names = [_label(name) for name in training.data.classes or map(str, range(len(counts)))]
    with _figure(path, 4.8, 4.5) as figure:
        panel = figure.subplots()
        panel.imshow(np.sqrt(counts), cmap="Blues")
        for row, column in np.argwhere(counts):
            dark = counts[row, column] > counts.max() / 3
            panel.text(
                column, row, counts[row, column], ha="center", va="center", color="white" if dark else "black"
            )
        panel.set_xticks(range(len(names)), names)
        panel.set_yticks(range(len(names)), names)
        panel.set(xlabel="predicted class", ylabel="true class", title="test samples")
