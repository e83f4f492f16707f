"""Opens a graph in onnxruntime. Timing workers import this, so it needs nothing else."""

from pathlib import Path
from typing import Any

import onnxruntime

from harness.core import Arrays

FATAL_ONLY = 4  # every error is raised too, and a file rightly raises one outside its range


def session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ONLY
    return options


def open_session(
    model: Path | bytes | None, options: onnxruntime.SessionOptions, **settings: Any
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], **settings)


def is_refusal(error: Exception) -> bool:
    """Whether onnxruntime raised it. Its errors have no base class of their own."""
    return type(error).__module__.startswith("onnxruntime.")


def as_given(session: onnxruntime.InferenceSession, feed: Arrays) -> dict[str, Any]:
    """A sequence travels as an array with one more axis, and a map as an array that holds it."""
    given: dict[str, Any] = {}
    for value in session.get_inputs():
        array = feed[value.name]
        is_sequence, is_map = value.type.startswith("seq("), value.type.startswith("map(")
        given[value.name] = list(array) if is_sequence else array.item() if is_map else array
    return given
