"""Told nothing, OpenVINO would run an FP32 file in BF16 wherever the CPU has that."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import openvino

from harness.core import Array, Arrays, Unavailable
from harness.runtimes.base import BOUND, Runner, Target, match_names
from harness.runtimes.openvino import IN_BF16
from harness.runtimes.shapes import Bind, compiling_runner


def _read(path: Path) -> Any:
    stem, is_own_format, _ = path.name.removeprefix("model.").partition(".xml")
    if is_own_format:  # by content, since a rejected file no longer has the name of its weights
        return openvino.Core().read_model(path.read_bytes(), path.with_name(f"model.{stem}.bin").read_bytes())
    return openvino.Core().read_model(path)


def _bound(request: Any, given: list[Array]) -> Callable[[], Any]:
    """Each call copies the inputs in, as a user's would."""
    request.infer(given)  # this gives the tensors their shapes
    pairs = [(tensor.data, array) for tensor, array in zip(request.input_tensors, given, strict=True)]

    def run() -> Any:
        for buffer, array in pairs:
            buffer[...] = array
        return request.infer(share_outputs=True)

    return run


def _load(target: Target, threads: int, precision: str) -> Runner:
    assert target.path is not None
    if precision == "bf16" and "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise Unavailable("needs a CPU with AVX-512 BF16 or AMX")
    # It counts the cores once. Left to its first compile, it would find the one that a timing pins it to.
    openvino.Core().get_property("CPU", "RANGE_FOR_STREAMS")
    model = _read(target.path)
    # The harness gives every variant the same cores itself.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    settings["ENABLE_CPU_PINNING"] = False
    inputs = [port.any_name for port in model.inputs]
    outputs = [result.friendly_name.partition("/sink_port")[0] for result in model.get_results()]

    def by_place(feed: Arrays) -> list[Any]:
        return list(match_names(feed, inputs, "the inputs").values())

    def compile_for(feed: Arrays | None) -> Bind:
        shaped = model.clone()
        if feed:
            shaped.reshape({place: list(array.shape) for place, array in enumerate(by_place(feed))})
        compiled = openvino.Core().compile_model(shaped, "CPU", settings)
        if BOUND in target.call:
            return lambda given: _bound(compiled.create_infer_request(), by_place(given))
        request = compiled.create_infer_request()
        return lambda given: partial(request.infer, dict(enumerate(by_place(given))))

    def read(result: Any) -> Arrays:
        return dict(zip(outputs, result.to_tuple(), strict=True))

    return compiling_runner(compile_for, read)


def load(target: Target, threads: int) -> Runner:
    return _load(target, threads, "bf16" if IN_BF16.name in target.call else "f32")


def load_bf16(target: Target, threads: int) -> Runner:
    return _load(target, threads, "bf16")
