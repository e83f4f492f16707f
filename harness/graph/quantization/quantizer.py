"""From a recipe to a quantized graph. What is slow to work out is kept, in memory and on disk."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
import scipy.linalg

from harness.core import Array, Arrays, progress
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.passes.input_scaling import make_room
from harness.graph.quantization import calibration, weights
from harness.graph.quantization.calibration import Method, Statistics
from harness.graph.quantization.emit import Rounded, grid, is_usable, quantize
from harness.graph.quantization.equalize import Equalization, equalize
from harness.graph.quantization.moments import measure_moments
from harness.graph.saving import save


@dataclass(frozen=True)
class Recipe:
    equalization: float | None = None
    through_activations: bool = False
    calibration: Method = "min-max"
    bias_correction: bool = False
    error_feedback: bool = False
    dynamic: bool = False
    float_layers: tuple[str, ...] = ()

    @property
    def equalized(self) -> Equalization | None:
        return (
            None if self.equalization is None else Equalization(self.equalization, self.through_activations)
        )


class Quantizer:
    """`feeds` yields the calibration batches, and `pause` is called during long work, which it may stop."""

    def __init__(
        self,
        model: ir.Model,
        feeds: Callable[[], Iterable[Arrays]],
        threads: int,
        scratch: Path,
        cache: Path,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.feeds, self.threads, self.pause = model, feeds, threads, pause
        self.scratch, self.cache = scratch, cache
        self.layers = find_layers(model)
        self._equalized: tuple[object, ir.Model, Statistics] | None = None
        self._found: dict[str, Arrays] = {}

    def _kept(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        path = self.cache / f"{name}.npz"
        if name not in self._found:
            if path.exists():
                self._found[name] = dict(np.load(path))
            else:
                self._found[name] = work()
                np.savez(part := path.with_name("part.npz"), allow_pickle=False, **self._found[name])
                part.replace(path)
        return self._found[name]

    def _feeds(self, doing: str) -> Iterator[Arrays]:
        for number, feed in enumerate(self.feeds(), 1):
            self.pause()
            progress.tick(f"{doing}: batch {number}")
            yield feed

    def _saved(self, model: ir.Model) -> tuple[ir.Model, Path]:
        save(model, path := self.scratch / "calibrated.onnx", side_file=True)
        return model, path

    def _measure(self) -> Statistics:
        return calibration.measure(*self._saved(self.model), self._feeds("Calibrating"), self.threads)

    def equalized(
        self, equalization: Equalization | None, float_layers: tuple[str, ...] = ()
    ) -> tuple[ir.Model, Statistics]:
        statistics = self._kept("statistics", self._measure)
        if equalization is None:
            return self.model, statistics
        # Other scales do a float layer no harm, so one graph serves whichever those are.
        key = equalization, float_layers if equalization.through_activations else ()
        if self._equalized is None or self._equalized[0] != key:
            self._equalized, model = None, self.model.clone()
            self._equalized = key, model, equalize(model, statistics, *key)
        return self._equalized[1:]

    def _ranges(self, equalization: Equalization | None, method: Method) -> Arrays:
        if (name := f"ranges-{equalization}-{method}") not in self._found:
            self._found[name] = calibration.ranges(*self.equalized(equalization), method)
        return self._found[name]

    def _scale(self, layer: WeightedLayer, equalization: Equalization | None) -> np.ndarray:
        ends = self._ranges(equalization, "percentile")[str(layer.source.name)]  # the finer of the two grids
        return weights.weight_scale(layer, float(grid(ends)[0]) if is_usable(ends) else 1)

    def _round_with_feedback(self, equalization: Equalization | None) -> Arrays:
        levels, feeds = {}, self._feeds("Measuring how inputs are correlated")
        model, _ = self.equalized(equalization)
        for layers, moments in measure_moments(*self._saved(model), feeds, self.threads):
            self.pause()
            progress.tick(f"Rounding {layers[0].name}")
            try:
                order, feedback = weights.feedback_matrix(moments)
            except scipy.linalg.LinAlgError:  # inputs that overflowed; the nearest level will do
                continue
            if not np.isfinite(feedback).all():
                continue
            for layer in layers:
                scale = self._scale(layer, equalization)
                levels[layer.name] = weights.round_with_feedback(layer, scale, order, feedback)
        return levels

    def _rounded(self, layer: WeightedLayer, recipe: Recipe, mean: Array) -> Rounded:
        """Each layer is rounded once for each way of doing it."""
        equalized = recipe.equalized
        known = self._found.setdefault(f"rounded-{equalized}-{recipe.error_feedback}", {})
        if layer.name not in known:
            careful = {}
            if recipe.error_feedback:
                careful = self._kept(f"levels-{equalized}", lambda: self._round_with_feedback(equalized))
            scale = self._scale(layer, equalized)
            levels = careful[layer.name] if layer.name in careful else weights.round_nearest(layer, scale)
            bias = weights.corrected_bias(layer, levels, scale, mean)
            known |= {layer.name: levels, f"scale|{layer.name}": scale, f"bias|{layer.name}": bias}
        bias = known[f"bias|{layer.name}"] if recipe.bias_correction else layer.bias
        return Rounded(known[layer.name], known[f"scale|{layer.name}"], bias)

    def build(self, recipe: Recipe, watched: Collection[str] = ()) -> ir.Model:
        ranges = dict(self._ranges(recipe.equalized, recipe.calibration))
        model, statistics = self.equalized(recipe.equalized, recipe.float_layers)
        model = model.clone()
        layers = [layer for layer in find_layers(model) if layer.name not in recipe.float_layers]
        for layer in layers:
            ranges[str(layer.source.name)] = make_room(layer.source, ranges[str(layer.source.name)])
        rounded = {
            layer.name: self._rounded(layer, recipe, statistics[f"mean|{layer.name}"]) for layer in layers
        }
        quantize(model, rounded, ranges, recipe.dynamic, watched)
        return model
