"""Plots. Each has its own white ground, and tells series apart by shape or label as well as colour."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from harness.records import Explanation, Results, Training, Trial, TunedFile
from harness.reporting import numbers
from harness.reporting.markup import printable
from harness.reporting.results_page import shown_name
from harness.runtimes.onnxruntime import ORT_FP32

# Okabe and Ito's colours, which stay distinct without full colour vision.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#B8B8B8"
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", BLUE, ORANGE, "#CC79A7")
MARKERS = "osD^v<>PX*hp"
STYLE: Any = {"text.parse_math": False, "font.size": 9, "grid.color": "#E4E4E4", "legend.frameon": False}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True}
HATCHED = {"fill": False, "hatch": "////", "edgecolor": GREY}
PASSES, MISSES = {"marker": "o", "color": BLUE}, {"marker": "x", "color": ORANGE}
LONGEST_LABEL = 40
FP32_DB = 80  # no quantized file comes this close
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
                reach = np.abs(np.subtract([[timing.speedup_low], [timing.speedup_high]], timing.speedup))
                style = {"color": BLUE if ship else GREY} if usable else HATCHED
                bar = {} if timing.disturbed else {"xerr": reach, "error_kw": {"linewidth": 1, "capsize": 2}}
                panel.barh(place, timing.speedup, 0.7, **bar, **style)
                rough, mark = "~" if timing.disturbed else "", " ship" if ship else ""
                text = f" {rough}{numbers.times(timing.speedup, numbers.digits_of(timing))}×{mark}"
                end = min(timing.speedup_high, 1.5 * timing.speedup)
                panel.text(end, place, text, va="center", fontsize=8, weight="bold" if ship else "normal")
            panel.set_xlim(0, 1.6 * max(min(t.speedup_high, 1.5 * t.speedup) for t in timings))
            panel.set_title(numbers.cell(batch, threads), fontsize=9)
        for panel in panels[len(cells) :]:
            panel.set_visible(False)
        panels[0].set_yticks(range(len(names)), [_label(shown_name(results.variant(name))) for name in names])
        panels[0].invert_yaxis()
        figure.supxlabel(f"speedup over {_label(results.baseline)} (×), with 95% intervals", fontsize=9)


def _plot_latencies_at_one_batch(results: Results, path: Path) -> None:
    thread_counts = sorted({timing.threads for timing in results.timings})
    timed = {timing.variant for timing in results.timings}
    names = [variant.name for variant in results.variants if variant.name in timed]
    with _figure(path, 2.6 + 3.6 * min(len(thread_counts), 3), 1.1 + 0.26 * len(names)) as figure:
        panels = figure.subplots(1, len(thread_counts), sharex=True, sharey=True, squeeze=False)[0]
        for panel, threads in zip(panels, thread_counts, strict=True):
            rows = [timing for timing in results.timings if timing.threads == threads]
            bars = panel.barh([names.index(t.variant) for t in rows], [t.median_us for t in rows], color=GREY)
            labels = [numbers.duration(t.median_us, numbers.digits_of(t)) for t in rows]
            panel.bar_label(bars, labels, padding=3)
            panel.set_title(numbers.cell(rows[0].batch, threads), fontsize=9)
            panel.set(xticks=[], xlim=(0, 1.3 * max(timing.median_us for timing in results.timings)))
        panels[0].set_yticks(range(len(names)), [_label(shown_name(results.variant(name))) for name in names])
        panels[0].invert_yaxis()
        figure.supxlabel("median time of a call", fontsize=9)


def plot_latencies(results: Results, path: Path) -> None:
    thread_counts = sorted({timing.threads for timing in results.timings})
    batches = sorted({timing.batch for timing in results.timings})
    if len(batches) == 1:
        _plot_latencies_at_one_batch(results, path)
        return
    with _figure(path, 2.6 + 3.6 * min(len(thread_counts), 3), 3.6) as figure:
        panels = figure.subplots(1, len(thread_counts), sharey=True, squeeze=False)[0]
        legend = {}
        for panel, threads in zip(panels, thread_counts, strict=True):
            styles = zip(results.variants, itertools.cycle(COLOURS), itertools.cycle(MARKERS))
            for variant, colour, marker in styles:
                if rows := [t for t in results.timings if (t.variant, t.threads) == (variant.name, threads)]:
                    sizes, times = [row.batch for row in rows], [row.median_us for row in rows]
                    (line,) = panel.plot(sizes, times, color=colour, marker=marker, ms=5, lw=1)
                    legend[variant.name] = (line, _label(shown_name(variant)))
            panel.set(xscale="log", yscale="log", xlabel="batch size", title=numbers.count(threads, "thread"))
            panel.set_xticks(batches, list(map(str, batches)))
            panel.minorticks_off()
            panel.grid(axis="y")
        panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panels[0].yaxis.set_major_formatter(FuncFormatter(lambda value, _: numbers.duration(value)))
        panels[0].yaxis.set_minor_formatter(NullFormatter())
        panels[0].set_ylabel("median time of a call")
        figure.legend(*zip(*legend.values(), strict=True), loc="outside right center")


def plot_layers(explanation: Explanation, path: Path) -> None:
    by_cost = sorted(explanation.layers, key=lambda layer: -max(layer.fp32_us, layer.variant_us))
    layers = [x for x in explanation.layers if x in by_cost[:MOST_LAYERS] and x.fp32_us + x.variant_us]
    places = np.arange(len(layers))
    with _figure(path, 7.5, 1.2 + 0.36 * len(layers)) as figure:
        panel = figure.subplots()
        panel.barh(places - 0.2, [layer.fp32_us for layer in layers], 0.38, color=GREY, label="FP32")
        if explanation.variant != ORT_FP32.name:
            times = [layer.variant_us for layer in layers]
            panel.barh(places + 0.2, times, 0.38, color=BLUE, label=_label(explanation.variant))
        panel.set_yticks(places, [_label(layer.name) for layer in layers])
        panel.invert_yaxis()
        panel.set_xlabel(f"time in a call (µs), at {numbers.cell(explanation.batch, explanation.threads)}")
        panel.grid(axis="x")
        figure.legend(loc="outside upper center", ncols=2)


def _name_points(panel: Any, points: list[tuple[float, float, str]]) -> None:
    """In order of importance. A name that finds no room is left out; the table of candidates has it."""
    panel.figure.draw_without_rendering()
    inside = panel.get_window_extent()
    taken = [Bbox([at, at]).padded(5) for at in (panel.transData.transform(point[:2]) for point in points)]
    for x, y, name in points:
        for up in (12, -12, 24, -24, 36, -36, 48, -48):
            style = {"xytext": (0, up), "textcoords": "offset points", "ha": "center", "va": "center"}
            text = panel.annotate(name, (x, y), fontsize=8, **style)
            box = text.get_window_extent().padded(1)
            if inside.count_contains(box.corners()) == 4 and not box.count_overlaps(taken):
                taken.append(box)
                leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "shrinkA": 5, "shrinkB": 3}
                panel.annotate("", (x, y), arrowprops=leader, zorder=1, **style)
                break
            text.remove()


def _plot_trials(panel: Any, points: list[tuple[int, Trial, float]], choice: str) -> None:
    """Each point has its number in the table, its trial, and its height."""
    named = []
    for number, trial, height in points:
        style = PASSES if trial.parity and trial.parity.passed else MISSES
        panel.scatter(trial.speedup, height, **style)
        is_plain, is_choice = " " not in trial.name, trial.name == choice
        if is_choice:
            panel.scatter(trial.speedup, height, marker="s", s=150, facecolor="none", edgecolor="black")
        name = _label(trial.name) if is_plain else str(number)
        named.append((not is_choice, not is_plain, trial.speedup or 0, height, name))
    _name_points(panel, [point[2:] for point in sorted(named)])


def plot_trade_off(tuned: TunedFile, path: Path) -> None:
    """Exact files have no ratio of signal to noise worth drawing, so they get a strip of their own."""
    exact, lossy = [], []
    for number, trial in enumerate(tuned.trials, 1):
        if trial.speedup and trial.parity and (level := trial.parity.sqnr_db) is not None:
            if level >= FP32_DB:
                exact.append((number, trial, 0.0))
            else:
                lossy.append((number, trial, level))
    speedups = [1, *(trial.speedup or 1 for _, trial, _ in exact + lossy)]
    levels = [level for _, _, level in lossy]
    with _figure(path, 7, 4.2) as figure:
        strip, panel = figure.subplots(2, sharex=True, height_ratios=[1, 5])
        strip.set(ylim=(-1, 1), xlim=(min(speedups) / 1.15, max(speedups) * 1.15))
        strip.set_yticks([0], ["exact"])
        panel.set_xlabel("speedup over FP32 (×), from a brief timing")
        panel.set_ylabel("signal to noise on validation rows (dB)")
        panel.set_ylim(min(levels, default=20) - 3, max(levels, default=40) + 3)
        handles = [
            panel.scatter([], [], **PASSES, label="passes"),
            panel.scatter([], [], **MISSES, label="misses parity or its margin"),
            panel.scatter([], [], marker="s", s=100, facecolor="none", edgecolor="black", label="chosen"),
        ]
        title = "Numbers are those of the table of candidates"
        figure.legend(handles=handles, title=title, loc="outside upper center", ncols=3)
        for axes, points in ((strip, exact), (panel, lossy)):
            axes.grid()
            _plot_trials(axes, points, tuned.choice)


def plot_curve(training: Training, path: Path) -> None:
    epochs = [row.epoch for row in training.curve]
    with _figure(path, 8, 3.2) as figure:
        loss, accuracy = figure.subplots(1, 2)
        losses = [row.train_loss for row in training.curve]
        loss.plot(epochs, losses, "--", color=ORANGE, label="training, augmented")
        loss.plot(epochs, [row.validation_loss for row in training.curve], color=BLUE, label="validation")
        accuracy.plot(epochs, [100 * row.validation_accuracy for row in training.curve], color=BLUE)
        quantities = {loss: "cross-entropy, with label smoothing", accuracy: "validation accuracy (%)"}
        for panel, quantity in quantities.items():
            panel.axvline(training.chosen_epoch, color="black", lw=1, linestyle=":", label="checkpoint")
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
            colour = "white" if dark else "black"
            panel.text(column, row, counts[row, column], ha="center", va="center", color=colour)
        panel.set_xticks(range(len(names)), names)
        panel.set_yticks(range(len(names)), names)
        panel.set(xlabel="predicted class", ylabel="true class", title="test samples")
