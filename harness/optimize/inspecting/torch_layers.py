"""The layer table of a PyTorch model, from the operators that one forward pass runs. Runs in a worker."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from harness.core import Arrays
from harness.optimize.inspecting.arithmetic import ActivationTally, LayerTable, border_warning
from harness.records import Layer
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.modules import shared_network
from harness.runtimes.torch.loading.network import Network, tensors_in, to_tensors

LEFT_FACTOR = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}  # of each product
ACTIVATIONS = {"relu": "relu", "hardtanh": "relu", "sigmoid": "sigmoid", "tanh": "tanh"}
OWN_ROW = ("pool", "norm", "softmax", "embedding", "upsample", "gelu", "silu", "mean", "cat")


def _macs(operator: str, args: tuple[Any, ...], output: torch.Tensor) -> int:
    if operator in LEFT_FACTOR:
        return output.numel() * args[LEFT_FACTOR[operator]].shape[-1]
    if operator == "convolution":  # a transposed one spreads each input; a plain one gathers each output
        return (args[0] if args[6] else output).numel() * math.prod(args[1].shape[1:])
    return 0


def _window(function: Any, operator: str, args: tuple[Any, ...], rank: int) -> list[list[int]] | None:
    """The size, stride, padding and dilation of a convolution or pool."""
    if operator == "convolution" and not args[6]:
        parts = [args[1].shape[2:], *args[3:6]]
    elif operator.startswith(("max_pool", "avg_pool")):
        given = dict(zip((argument.name for argument in function._schema.arguments), args, strict=False))
        size = given["kernel_size"]
        parts = [size, given.get("stride") or size, given.get("padding", [0]), given.get("dilation", [1])]
    else:
        return None
    return [list(part) * (rank if len(part) == 1 else 1) for part in parts]


class _Tracer(TorchDispatchMode):
    """A row for each call of an innermost module, and for each notable operator outside those."""

    def __init__(self, model: torch.nn.Module, batch: int) -> None:
        super().__init__()
        self.model, self.batch, self.table = model, batch, LayerTable()
        self.names = {id(parameter): name for name, parameter in model.named_parameters()}
        self.uncounted = {id(parameter): parameter for parameter in model.parameters()}
        self.origins: Any = WeakIdKeyDictionary()  # the rows that a tensor comes from
        self.weights: Any = WeakIdKeyDictionary()  # the parameters that a tensor is a view of
        self.path: list[str] = [""]
        self.open_row: Layer | None = None
        self.open_depth = 0
        self.watched: dict[int, ActivationTally] = {}
        self.watching = False
        self.rows_seen = 0
        self.after_convolution = False

    def _next_row(self, name: str, kind: str) -> Layer:
        row = Layer(name=name, kind=kind, output_shape=[], parameters=0, macs=0, bytes=0)
        if not self.watching:
            self.table.layers.append(row)
        self.rows_seen += 1
        return row

    def _count(self, row: Layer, parameters: Any) -> None:
        for parameter in parameters:
            if self.uncounted.pop(id(parameter), None) is not None:
                row.parameters += parameter.numel()
                row.bytes += parameter.nbytes

    def _close(self, row: Layer, inputs: Any, outputs: Any) -> None:
        row.sources = sorted({source for each in tensors_in(inputs) for source in self.origins.get(each, ())})
        for tensor in tensors_in(outputs):
            self.origins[tensor] = {self.rows_seen - 1}
        if tensors := tensors_in(outputs):
            shape = list(tensors[0].shape)
            row.output_shape = shape[1:] if shape[:1] == [self.batch] else shape

    @contextmanager
    def hooks(self) -> Iterator[None]:
        takes_hooks = not isinstance(self.model, torch.fx.GraphModule)
        with ExitStack() as handles:
            for name, module in self.model.named_modules():
                if takes_hooks and not isinstance(module, torch.jit.ScriptModule):
                    enter = partial(self._enter, name)
                    handles.enter_context(module.register_forward_pre_hook(enter))
                    handles.enter_context(module.register_forward_hook(self._leave, with_kwargs=True))
            yield

    def _enter(self, name: str, module: torch.nn.Module, _: Any) -> None:
        self.path.append(name)
        whole = isinstance(module, torch.nn.MultiheadAttention) or not any(module.children())
        passes_on = isinstance(module, torch.nn.Identity) or type(module).__name__.endswith("QuantStub")
        built_in = type(module).__module__.startswith("torch.")
        if self.open_row is None and whole and not passes_on and (name or built_in):
            self.open_row = self._next_row(name or "model", type(module).__name__)
            self.open_depth = len(self.path)

    def _leave(self, module: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if self.open_row is not None and len(self.path) == self.open_depth:
            self._count(self.open_row, module.parameters())
            sources = self.open_row.sources
            self._close(self.open_row, (), output)
            self.open_row.sources, self.open_row = sources, None
        self.path.pop()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = tensors_in((args, kwargs))
        origins = {source for tensor in inputs for source in self.origins.get(tensor, ())}
        result = function(*args, **(kwargs or {}))
        outputs, operator = tensors_in(result), function.overloadpacket.__name__.strip("_")
        if not outputs:
            return result
        used = [p for t in inputs for p in self.weights.get(t, [t] if id(t) in self.names else [])]
        macs, row = _macs(operator, args, outputs[0]), self.open_row
        if function.is_view and used:
            self.weights[outputs[0]] = used
            return result
        joins = operator in ("add", "mul") and sum(bool(self.origins.get(tensor)) for tensor in inputs) > 1
        has_own_row = operator in ACTIVATIONS or any(part in operator for part in OWN_ROW)
        notable = macs or used or joins or has_own_row
        if row is None and notable and outputs[0].is_floating_point():
            owner = self.names[id(used[0])].rpartition(".")[0] if used else ""
            name = owner if owner and not self.path[-1] else f"{self.path[-1]}.{operator}".lstrip(".")
            row = self._next_row(name, operator)
            self._count(row, used)
            self._close(row, (), outputs)
        else:
            for tensor in outputs:
                self.origins[tensor] = origins
        if row is not None:
            row.sources = sorted({*row.sources, *origins} - {self.rows_seen - 1})
            self._measure(row, function, operator, args, outputs[0], macs)
        return result

    def _measure(
        self, row: Layer, function: Any, operator: str, args: Any, output: torch.Tensor, macs: int
    ) -> None:
        self.after_convolution = operator == "convolution" if macs else self.after_convolution
        if self.watching:
            kind = ACTIVATIONS.get(operator) if operator != "hardtanh" or args[1:2] == (0,) else None
            if kind and not row.kind.startswith(("LSTM", "GRU")):
                tally = self.watched.setdefault(self.rows_seen - 1, ActivationTally(kind))
                tally.add(output.numpy(force=True), self.after_convolution)
            return
        row.macs += macs // self.batch
        self.table.matrix_macs += macs // self.batch if operator in LEFT_FACTOR else 0
        if window := _window(function, operator, args, output.ndim - 2):
            self.table.warnings += border_warning(row.name, args[0].shape[2:], output.shape[2:], *window)

    def trace(self, network: Network, feed: Arrays) -> None:
        self.rows_seen = 0
        # Fused kernels would hide their matrix products.
        fast_attention = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        try:
            unfused = sdpa_kernel(SDPBackend.MATH)
            with torch.no_grad(), unfused, plain, torch.jit.optimized_execution(False), self.hooks(), self:
                network(to_tensors(feed))
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_attention)


def layer_table(
    source: ModuleSource, example: Arrays, batch: int, feeds: Callable[[], Iterable[Arrays]]
) -> LayerTable:
    """The activations are watched on `feeds`."""
    network = shared_network(source)
    tracer = _Tracer(network.module, batch)
    tracer.trace(network, example)
    table = tracer.table
    if tracer.uncounted:
        unused = tracer._next_row("(not run)", "unused")
        table.warnings.append(f"{len(tracer.uncounted)} parameter tensors take no part in the forward pass")
        tracer._count(unused, list(tracer.uncounted.values()))
    tracer.watching = True
    for feed in feeds():
        tracer.trace(network, feed)
    for index, tally in tracer.watched.items():
        if index < len(table.layers):
            table.warnings += tally.record(table.layers[index])
    return table
