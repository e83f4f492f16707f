"""onnxruntime on the CPU, with default session options but for the thread count."""

from functools import partial

from harness.graph.session import open_session, session_options
from harness.runtimes.base import Runner, Target, match_names


def load(target: Target, threads: int) -> Runner:
    session = open_session(target.path, session_options(threads))
    inputs = [value.name for value in session.get_inputs()]
    outputs = [value.name for value in session.get_outputs()]
    return Runner(
        bind=lambda feed: partial(session.run, None, match_names(feed, inputs, "the inputs")),
        read=lambda result: dict(zip(outputs, result, strict=True)),
    )
