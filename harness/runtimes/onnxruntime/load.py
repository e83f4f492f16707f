"""onnxruntime on the CPU, with default session options but for the thread count and a tuned call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

from harness.core import Array, Arrays, VariantError
from harness.graph.session import as_given, open_session, session_options
from harness.runtimes.base import BOUND, Runner, Target, match_names
from harness.runtimes.onnxruntime.call_options import session_settings


def _as_array(value: Any) -> Array:
    """A sequence of maps, as scikit-learn's models give, has a row for each. None is an absent optional."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        return np.array(list(value.values()), np.float32)
    parts = [_as_array(part) for part in value or ()]
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([part.reshape(-1) for part in parts]) if parts else np.zeros(0, np.float32)


def _bound(session: onnxruntime.InferenceSession, feed: Arrays) -> Callable[[], list[Array]]:
    """Each call copies the inputs in, as a user's would."""
    if not all(each.type.startswith("tensor(") for each in [*session.get_inputs(), *session.get_outputs()]):
        raise VariantError("only tensors can be bound")
    buffers = {name: np.zeros(array.shape, array.dtype) for name, array in feed.items()}
    results = [np.zeros_like(array) for array in session.run(None, feed)]
    binding, wrap = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    for name, array in buffers.items():
        binding.bind_ortvalue_input(name, wrap(array))
    for output, array in zip(session.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(output.name, wrap(array))

    def run() -> list[Array]:
        for name, array in buffers.items():
            array[...] = feed[name]
        session.run_with_iobinding(binding)
        return results

    return run


def load(target: Target, threads: int) -> Runner:
    options = session_options(threads)
    for name, value in session_settings(target.call, threads).items():
        if "." in name:
            options.add_session_config_entry(name, value)
        else:
            setattr(options, name, value)
    session = open_session(target.path, options)
    inputs = [value.name for value in session.get_inputs()]
    outputs = [value.name for value in session.get_outputs()]

    def bind(feed: Arrays) -> Any:
        given = as_given(session, match_names(feed, inputs, "the inputs"))
        return _bound(session, given) if BOUND in target.call else partial(session.run, None, given)

    return Runner(bind, lambda result: dict(zip(outputs, map(_as_array, result), strict=True)))
