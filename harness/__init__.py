"""Find which file of a PyTorch model to ship on an x86 CPU, how much faster it is, and at what cost.

Each command is a function here, and takes the command's options as keywords.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.core import HarnessError, InputError, hub_timeouts, telemetry

telemetry.turn_off()
hub_timeouts.shorten()

if TYPE_CHECKING:
    from harness.commands.compare import compare
    from harness.commands.explain import explain
    from harness.commands.export import export
    from harness.commands.inspect import inspect
    from harness.commands.predict import predict
    from harness.commands.report import report
    from harness.commands.sweep import sweep
    from harness.commands.train import train
    from harness.commands.tune import tune

__all__ = ["HarnessError", "InputError"]
__all__ += ["compare", "explain", "export", "inspect", "predict", "report", "sweep", "train", "tune"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.commands.{name}"), name)


def __dir__() -> list[str]:
    return __all__
