"""What a runtime provides. Every timing worker imports this, so it stays light."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from harness.core import Arrays, Precision, VariantError, describe, limits
from harness.core.storage import absolute, check_input_file

FP32_FILE = "model.fp32.onnx"
BOUND = "bound"


@dataclass(frozen=True)
class ModuleSource:
    """Where a PyTorch module comes from, in a form that can be sent to a worker."""

    form: Literal["python", "pickle", "program", "torchscript", "hub"]
    location: str
    weights: Path | None = None
    seed: int = 0
    weights_key: str | None = None
    arguments: str | None = None  # a JSON object, for the class or function
    pooled: bool = False  # a hub's encoder gives one embedding, even where it does not say how
    prompt: str | None = None

    def with_weights(self, weights: Path | None, key: str | None, seed: int) -> Self:
        if weights:
            check_input_file(weights, limits.MODEL_BYTES)
        return replace(self, weights=weights and absolute(weights), weights_key=key, seed=seed)

    def built_with(self, arguments: str | None, task: str | None, prompt: str | None) -> Self:
        if self.form == "hub":
            return replace(self, pooled=task == "embed", prompt=prompt)
        return replace(self, arguments=arguments)


@dataclass(frozen=True)
class Target:
    """What a loader is given."""

    path: Path | None = None
    module: ModuleSource | None = None
    call: tuple[str, ...] = ()  # the names of its runtime's call options that are on
    shapes_vary: bool = False  # from call to call, so nothing may be compiled for one shape


@dataclass(frozen=True)
class Loading:
    """What a report's loading code is written from. That code reads `inputs` and sets `outputs`."""

    path: str
    threads: int
    module_code: str = ""  # sets `model` to the PyTorch module
    by_name: bool = True  # whether what is loaded knows the inputs by their names
    arguments: str | None = None  # for a module that takes them in dicts or lists: from `tensors`
    call: tuple[str, ...] = ()
    shapes_vary: bool = False


@dataclass(frozen=True)
class CallOption:
    """Another way to open or call the same file, which `tune` tries."""

    name: str
    description: str
    needs_fixed_shapes: bool = False
    needs_threads: bool = False
    saves_overhead: bool = False  # and nothing else, so it is not tried on a slow call
    precision: Precision | None = None  # where it rounds


BIND_BUFFERS = CallOption(
    BOUND, "bind the inputs and outputs to buffers once", needs_fixed_shapes=True, saves_overhead=True
)


@dataclass(frozen=True)
class Runtime:
    """What holds for all the variants of one runtime."""

    name: str = ""
    imports: Callable[[Target], tuple[str, ...]] = lambda _: ()  # to do before a load is timed
    can_fork: bool = False  # after those, so that several workers share them
    is_onnxruntime: bool = False  # it takes that one's own operators, and can be profiled layer by layer
    call_options: tuple[CallOption, ...] = ()


@dataclass(frozen=True)
class Variant:
    """One way to run a model. The loader and builder are named as "module:function", and run in a worker."""

    name: str
    loader: str  # (Target, threads) -> Runner
    precision: Precision = "fp32"
    file: str | None = FP32_FILE  # what it loads from the export folder; None for the module itself
    builder: str | None = None  # (BuildJob, path) -> Built or None. It writes `file`, named model.*
    needs_module: bool = False
    packages: tuple[str, ...] = ()  # optional imports that it needs
    install_hint: str = ""
    loading_code: Callable[[Loading], str] | None = None
    runtime: Runtime = field(default_factory=Runtime)
    by_default: bool = False
    calibrates: bool = True  # whether a builder of lower precision needs data
    portable: bool = False  # other runtimes read its file too
    tuned_file: str | None = None  # for the variant that `tune` fills: a name with {batch} and {threads}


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
    misplaced = (a != b and (a in names or b in arrays) for a, b in zip(arrays, names, strict=True))
    if len(names) == len(arrays) and not any(misplaced):
        return dict(zip(names, arrays.values(), strict=True))
    raise VariantError(f"{what} differ: {', '.join(arrays)} against {', '.join(names)}")
