"""onnxruntime on the CPU, with default session options but for the thread count."""

from functools import partial
from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.graph.session import as_given, open_session, session_options
from harness.runtimes.base import Runner, Target, match_names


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


def load(target: Target, threads: int) -> Runner:
    session = open_session(target.path, session_options(threads))
    inputs = [value.name for value in session.get_inputs()]
    outputs = [value.name for value in session.get_outputs()]

    def bind(feed: Arrays) -> Any:
        return partial(session.run, None, as_given(session, match_names(feed, inputs, "the inputs")))

    return Runner(bind, lambda result: dict(zip(outputs, map(_as_array, result), strict=True)))
