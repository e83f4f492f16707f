"""TorchScript's tracer, with every place at which Python reads a tensor.

A trace keeps only what Python then did. So a read of the inputs' values makes it unsound. A read of a size
is checked again inside the trace, which gets a last output that says whether all came out the same.
So is a test that a selection, such as a detector's boxes, is not empty. Any other test of its size is
sound only if every outcome gives the same trace.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.core import Arrays, VariantError, describe
from harness.runtimes.torch import jit
from harness.runtimes.torch.capture.fast_paths import without_fast_paths
from harness.runtimes.torch.capture.python_calls import following_sizes
from harness.runtimes.torch.loading.network import Flat, Network, tensors_in, to_tensors
from harness.runtimes.torch.loading.user_code import current_line, is_model_code

# What returns no tensor, and yet tells Python nothing that depends on the inputs.
HARMLESS = {
    "__get__", "__set__", "__setitem__", "__repr__", "__str__", "__format__", "__hash__", "__iter__", "dim",
    "ndimension", "size", "stride", "storage_offset", "element_size", "type", "get_device", "result_type",
    "is_contiguous", "is_floating_point", "is_complex", "is_signed", "is_inference", "is_conj", "is_neg",
    "_is_view", "is_pinned", "is_shared", "has_names", "register_hook", "retain_grad",
}  # fmt: skip
COMPARISONS: dict[str, Any] = {"equal": torch.eq, "allclose": torch.isclose}
TRUTHS = ("__bool__", "is_nonzero")
CONSTRUCTORS = ("tensor", "as_tensor", "new_tensor", "asarray")
SIZE_OPERATORS = ("aten::size", "aten::numel", "aten::dim")
# The size of their result depends on values. So does that of indexing with a mask.
SELECTION = re.compile(r"nonzero|argwhere|masked_select|unique|bincount|nms")
STEERED = "its control flow depends on the data ({})"
NOT_EMPTY = ", which has to select something"
ADVICE = "Write that step with torch.where or torch.cond, or move it out of forward"
BETWEEN = (f"{__package__}.", "torch.overrides", "torch._tensor")  # the model and a read of its tensors
MOST_TESTS_OF_COUNTS = 3  # each doubles the traces
# These read packed lengths, to check their arguments.
CHECKS_ONLY = ("torch.nn.modules.rnn", "torch.nn.utils.rnn")


class Of(Enum):
    SIZES, VALUES = auto(), auto()
    COUNT = auto()  # the size of a selection


@dataclass(frozen=True)
class Read:
    line: str
    of: Of
    is_checked: bool = False


class SteeredByData(VariantError):
    """Python read the values of a tensor that comes from the inputs."""


def _caller() -> Any:
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(BETWEEN):
        frame = frame.f_back
    return frame


def _selects(node: Any) -> bool:
    if node.kind() == "aten::index":
        indices = node.inputsAt(1).node().inputs()
        types = (index.type() for index in indices)
        return any(isinstance(each, torch.TensorType) and each.scalarType() == "Bool" for each in types)
    is_nonzero = node.kind() == "aten::where" and node.inputsSize() == 1
    return is_nonzero or SELECTION.search(node.kind()) is not None


def _says_not_empty(test: torch.Tensor, outcome: bool) -> bool:
    node = torch._C._get_value_trace(test).node()  # type: ignore[attr-defined]
    kinds = ("aten::gt", "aten::ne") if outcome else ("aten::eq",)
    return node.kind() in kinds and node.inputsAt(1).toIValue() == 0


def _content(traced: Any) -> tuple[str, list[Any]]:
    """Two traces that have the same compute the same."""
    graph = torch._C._jit_pass_canonicalize(traced.inlined_graph, False)
    constants = (node.output().toIValue() for node in graph.findAllNodes("prim::Constant"))
    tensors = [each.tolist() for each in constants if isinstance(each, torch.Tensor)]
    return re.sub(r"___torch_mangle_\d+\.| # .*", "", str(graph)), tensors


class _Reads(TorchFunctionMode):
    def __init__(self, inputs: tuple[torch.Tensor, ...], flips: Iterable[bool]) -> None:
        """`flips` says, for each test of a count in turn, whether the model is told the opposite."""
        super().__init__()
        self.flips = iter(flips)
        self.inputs = {torch._C._get_value_trace(tensor).unique() for tensor in inputs}  # type: ignore[attr-defined]
        self.reads: list[Read] = []
        self.unchanged: list[torch.Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__" and getattr(function.__self__, "__name__", "") == "data":
            return args[0].detach()  # the tracer would take it for a constant
        if name in CONSTRUCTORS and args and isinstance(given := args[name == "new_tensor"], torch.Tensor):
            dtype = kwargs.get("dtype", args[0].dtype)
            return given.to(dtype).clone()  # and this too
        result = function(*args, **kwargs)
        if name in CONSTRUCTORS:
            self._note(name, tensors_in(args[name == "new_tensor" :]), result, args, kwargs)
        elif name not in HARMLESS and not tensors_in(result) and result is not None:
            read = self._note(name, tensors_in((args, kwargs)), result, args, kwargs)
            if read and read.of is Of.COUNT and not read.is_checked and next(self.flips, False):
                return not result
        return result

    def _depends_on(self, tensors: list[torch.Tensor], through_selections: bool) -> set[Of]:
        waiting = [(torch._C._get_value_trace(t.detach()), Of.VALUES) for t in tensors]  # type: ignore[attr-defined]
        seen, found = set(), set[Of]()
        while waiting:
            value, part = waiting.pop()
            if (value.unique(), part) in seen:
                continue
            seen.add((value.unique(), part))
            if value.unique() in self.inputs and part is not Of.SIZES:
                found.add(part)
            node = value.node()
            if node.kind() in SIZE_OPERATORS:
                found.add(part := Of.SIZES)
            elif part is Of.SIZES and _selects(node):
                part = Of.COUNT
            if part is Of.VALUES or through_selections:
                waiting += [(earlier, part) for earlier in node.inputs()]
        return found

    def _note(
        self, name: str, tensors: list[torch.Tensor], result: Any, args: Any, kwargs: Any
    ) -> Read | None:
        caller = _caller()
        if not tensors or caller.f_globals.get("__name__") in CHECKS_ONLY:
            return None
        if name == "__len__":
            tensors = [tensors[0].size(0)]  # type: ignore[list-item]
        sources, line = self._depends_on(tensors, is_model_code(caller)), current_line() or "inside PyTorch"
        if Of.VALUES in sources or (Of.COUNT in sources and name not in TRUTHS):
            read = Read(line, Of.VALUES)
        elif Of.COUNT in sources:
            read = Read(line, Of.COUNT, _says_not_empty(tensors[0], result))
        elif is_model_code(caller) and not all(isinstance(tensor, torch.nn.Parameter) for tensor in tensors):
            read = Read(line, Of.SIZES, True)
        else:
            return None
        if read.is_checked and name in (*COMPARISONS, *TRUTHS):
            truth = (COMPARISONS[name](*args, **kwargs) if name in COMPARISONS else tensors[0] != 0).all()
            self.unchanged.append(truth if result else ~truth)
        elif read.is_checked:
            self.unchanged += [(t == torch.tensor(t.tolist(), dtype=t.dtype)).all() for t in tensors]
        self.reads += [read] if sources else []
        return read


class SelfChecking(Flat):
    """Its outputs are a tuple, which ends with that check where anything was read."""

    reads: list[Read]
    is_checked = False
    flips: Sequence[bool] = ()

    def trace(self, example: Arrays) -> Any:
        traced = _trace(self, example)
        if tests := [read for read in self.reads if not read.is_checked]:
            traced = _trace(self, example)  # the first may have filled the model's caches
            if len(tests) > MOST_TESTS_OF_COUNTS or self._can_differ(example, traced, len(tests)):
                raise SteeredByData(STEERED.format(tests[0].line))
        return traced

    def _can_differ(self, example: Arrays, traced: Any, tests: int) -> bool:
        expected = _content(traced), self.reads
        try:
            for flips in filter(any, product((False, True), repeat=tests)):
                self.flips = flips
                if (_content(_trace(self, example)), self.reads) != expected:
                    return True
        except Exception:  # the model's other side need not run on this example
            return True
        finally:
            self.flips = ()
        return False

    def forward(self, *inputs: torch.Tensor) -> Any:
        with _Reads(inputs, self.flips) as seen:
            outputs = super().forward(*inputs)
        self.reads, self.is_checked = seen.reads, bool(seen.unchanged)
        if steering := next((read for read in seen.reads if read.of is Of.VALUES), None):
            raise SteeredByData(STEERED.format(steering.line))
        if not seen.unchanged:
            return outputs
        return (*(outputs if isinstance(outputs, tuple) else [outputs]), torch.stack(seen.unchanged).all())

    @property
    def lines(self) -> list[str]:
        checked = [read for read in self.reads if read.is_checked]
        counted = {read.line for read in checked if read.of is Of.COUNT}
        return list(
            dict.fromkeys(read.line + (NOT_EMPTY if read.line in counted else "") for read in checked)
        )

    @property
    def needs_a_selection(self) -> bool:
        return any(read.is_checked and read.of is Of.COUNT for read in self.reads)


def _trace(flat: Flat, example: Arrays) -> Any:
    return jit.trace(flat, tuple(to_tensors(example).values()), check_trace=False)


@contextmanager
def ready_to_trace(
    network: Network, example: Arrays, operators: Callable[[], AbstractContextManager[Any]] = nullcontext
) -> Iterator[SelfChecking]:
    with without_fast_paths(network, example), following_sizes(network.module), torch.no_grad():
        yield SelfChecking(network, list(example), operators)


def script(network: Network, example: Arrays, why: object) -> Any:
    """A ScriptModule with every branch, which takes the inputs by position."""
    try:
        scripted = jit.script(network.module)
        inside = Network(scripted, network.required, network.optional, network.positional)
        with torch.no_grad():  # a scripted callee keeps its branches
            return _trace(Flat(inside, list(example)), example)
    except Exception as error:
        raise VariantError(f"{why}, and it cannot be scripted ({describe(error, 200)}). {ADVICE}") from None
