"""onnxruntime on the CPU, with default session options but for the thread count."""

from functools import partial
from pathlib import Path

import onnxruntime

from harness.runtimes.base import Runner, Target, match_names

FATAL_ONLY = 4  # every error is raised too, and a file rightly raises one outside its range


def session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ONLY
    return options


def open_session(
    model: Path | bytes | None, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(target: Target, threads: int) -> Runner:
    session = open_session(target.path, session_options(threads))
    inputs = [value.name for value in session.get_inputs()]
    outputs = [value.name for value in session.get_outputs()]
    return Runner(
        bind=lambda feed: partial(session.run, None, match_names(feed, inputs, "the inputs")),
        read=lambda result: dict(zip(outputs, result, strict=True)),
    )
