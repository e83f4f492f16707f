"""What a runtime provides. Every timing worker imports this, so it stays light."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness.arrays import Arrays
from harness.errors import VariantError, describe
from harness.sources.source import ModuleSource

Precision = Literal["fp32", "lower"]
FP32_FILE = "model.fp32.onnx"


@dataclass(frozen=True)
class Variant:
    """One way to run a model. Functions are named as "module:function" and run in a worker."""

    name: str
    loader: str  # (Target, threads) -> Runner
    precision: Precision = "fp32"
    file: str | None = FP32_FILE  # what it loads from the export folder; None for the module itself
    builder: str | None = None  # (BuildJob, path) -> recipe, where the variant makes that file
    needs_module: bool = False
    packages: tuple[str, ...] = ()  # optional imports that it needs
    install_hint: str = ""


@dataclass(frozen=True)
class Target:
    """What a loader is given."""

    path: Path | None = None
    module: ModuleSource | None = None


@dataclass(frozen=True)
class Runner:
    """A loaded variant."""

    bind: Callable[[Arrays], Callable[[], Any]]  # inputs -> the ordinary call, which is what gets timed
    read: Callable[[Any], Arrays]  # that call's result -> outputs by name
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # held around calls
    specialize: Callable[[Arrays], None] | None = None  # compiles for the shapes that are about to be timed

    def attempt(self, feed: Arrays) -> Arrays | str:
        """The outputs, or else the error, for inputs that a variant may rightly refuse."""
        try:
            with self.context():
                result = self.bind(copy.deepcopy(feed))()  # a model may write to its inputs
                return copy.deepcopy(self.read(result))  # and a runtime may reuse its buffers
        except Exception as error:
            return describe(error)


def match_names(arrays: Arrays, names: Sequence[str], what: str) -> Arrays:
    """Pair arrays with names: by name where possible, or by position where none is misplaced by it."""
    if all(name in arrays for name in names):
        return {name: arrays[name] for name in names}
    if len(names) == len(arrays) and all(
        given == name or (given not in names and name not in arrays)
        for given, name in zip(arrays, names, strict=True)
    ):
        return dict(zip(names, arrays.values(), strict=True))
    raise VariantError(f"{what} differ: {', '.join(arrays)} against {', '.join(names)}")
