"""Captures a module with torch.export, and reads off the guards under which that graph was proven."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.printers import PythonPrinter

from harness.core import Arrays, conditions
from harness.records import Signature
from harness.runtimes.torch.capture.fast_paths import without_fast_paths
from harness.runtimes.torch.capture.guards import Guard
from harness.runtimes.torch.capture.python_calls import following_sizes
from harness.runtimes.torch.capture.recurrent import as_onnx_operators
from harness.runtimes.torch.loading.network import Flat, Network, to_tensors
from harness.runtimes.torch.loading.user_code import current_line, is_model_code

SYMBOL_FILES = (torch.__file__, sys.modules[SymNode.__module__].__file__)
MOST_LISTED = 64  # torch.export makes a symbol of each value, and takes minutes over thousands
Fact = tuple[sympy.Basic, str | None]  # and the line of the model that read it


@dataclass(frozen=True)
class Program:
    exported: torch.export.ExportedProgram
    guards: list[Guard]


@contextmanager
def _noting_reads(facts: list[Fact]) -> Iterator[None]:
    """PyTorch records no guard that follows from an earlier one, though the earlier one may be waived."""

    def noting(plain: Any) -> Any:
        def guard(node: SymNode, *place: Any) -> Any:
            value, frame = plain(node, *place), sys._getframe(1)
            while frame.f_code.co_filename in SYMBOL_FILES and frame.f_back:
                frame = frame.f_back
            if is_model_code(frame):
                read = node._expr
                truth = read if value is not False else sympy.Not(read)
                fact = truth if isinstance(value, bool) else sympy.Eq(read, value)
                facts.append((fact, current_line()))
            return value

        return guard

    with ExitStack() as stack:
        for name in ("guard_bool", "guard_int", "guard_float"):
            stack.enter_context(mock.patch.object(SymNode, name, noting(getattr(SymNode, name))))
        yield


def _short_lists_only() -> AbstractContextManager[Any]:
    plain = FakeTensor.tolist

    def tolist(tensor: FakeTensor) -> Any:
        if not statically_known_true(tensor.numel() <= MOST_LISTED):
            raise ValueError("tolist() is called on a tensor that can be large")
        return plain(tensor)

    return mock.patch.object(FakeTensor, "tolist", tolist)


def _assumed(shapes: Any) -> Iterator[sympy.Basic]:
    """All that a ShapeEnv took for granted."""
    yield from (guard.expr for guard in shapes.guards)
    yield from (check.expr for checks in shapes.deferred_runtime_asserts.values() for check in checks)
    yield from (sympy.Eq(symbol, value, evaluate=False) for symbol, value in shapes.replacements.items())
    for symbol, bounds in shapes.var_to_range.items():
        yield from _within(symbol, bounds)


def _within(symbol: sympy.Basic, bounds: Any) -> Iterator[sympy.Basic]:
    if isinstance(bounds.lower, sympy.Integer):
        yield sympy.Ge(symbol, bounds.lower, evaluate=False)
    if isinstance(bounds.upper, sympy.Integer):
        yield sympy.Le(symbol, bounds.upper, evaluate=False)


def _guards(inputs: Any, signature: Signature, example: Arrays, reads: list[Fact]) -> list[Guard]:
    """`inputs` are fake tensors, whose sizes are symbols."""
    sizes, names, facts, shapes = signature.sizes_of(example), {}, list(reads), None
    for fake, tensor in zip(inputs, signature.inputs, strict=True):
        for axis, name in tensor.free_axes.items():
            size, symbol = fake.shape[axis], sympy.Symbol(name, integer=True, positive=True)
            if not name.isidentifier():  # a saved program's 2*s0, which follows from another axis
                continue
            if isinstance(size, torch.SymInt) and isinstance(size.node._expr, sympy.Symbol):
                names[size.node._expr], shapes = symbol, size.node.shape_env
            elif not isinstance(size, torch.SymInt) or sympy.sympify(size.node._expr).is_number:
                facts.append((sympy.Eq(symbol, sizes[name]), None))
    if shapes:
        facts += [(fact, None) for fact in _assumed(shapes)]
    guards = []
    for fact, line in dict.fromkeys(facts):
        named = fact.xreplace(names)
        axes = {str(symbol) for symbol in named.free_symbols}
        if axes and axes <= sizes.keys():  # the others check values, and the graph has no branch on them
            guards.append(Guard(_as_condition(named, {axis: sizes[axis] for axis in axes}), line))
    return guards


def _as_condition(fact: sympy.Basic, sizes: conditions.Sizes) -> str:
    """One that cannot be written down holds, as far as is known, at the example's sizes alone."""
    try:
        text = conditions.all_of([PythonPrinter().doprint(fact).replace("math.trunc(", "int(")])
        if conditions.holds(text, sizes):
            return text
    except ValueError, NotImplementedError:
        pass
    return conditions.all_of(f"{axis} == {size}" for axis, size in sizes.items())


def guards_of(exported: torch.export.ExportedProgram, signature: Signature, example: Arrays) -> list[Guard]:
    """For a program that was traced again, as the ONNX exporter does."""
    values = {node.name: node.meta.get("val") for node in exported.graph.nodes}
    return _guards([values[name] for name in exported.graph_signature.user_inputs], signature, example, [])


def _saved_limits(network: Network, signature: Signature) -> list[Guard]:
    """A .pt2 file was itself proven for a range."""
    saved = network.program
    values = {node.name: node.meta.get("val") for node in saved.graph.nodes}
    guards = []
    for name, ((tensor, axis), *_) in signature.free_axes.items():
        size = values[tensor].shape[axis]
        bounds = saved.range_constraints.get(size.node.expr) if isinstance(size, torch.SymInt) else None
        if bounds and name.isidentifier():
            if isinstance(bounds.upper, sympy.Integer):
                guards.append(Guard(f"{name} <= {bounds.upper}", "the saved program"))
            if bounds.lower > 2:  # torch.export writes 2 for "any"
                guards.append(Guard(f"{name} >= {bounds.lower}", "the saved program"))
    return guards


def capture_program(
    network: Network, signature: Signature, example: Arrays, operators: AbstractContextManager[Any]
) -> Program:
    """`operators` is held around the model's own call."""
    flat, fakes, reads = Flat(network, list(example), lambda: operators), [], []  # type: ignore[var-annotated]
    free = tuple(dict.fromkeys(tensor.free_axes, torch.export.Dim.AUTO) for tensor in signature.inputs)
    with (
        without_fast_paths(network, example),
        following_sizes(network.module),
        as_onnx_operators(network.module),
        _noting_reads(reads),
        _short_lists_only(),
        flat.register_forward_pre_hook(lambda _, inputs: fakes.append(inputs)),
        shape_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]  # or 1 would be left out
    ):
        exported = torch.export.export(
            flat,
            tuple(to_tensors(example).values()),
            dynamic_shapes=(free,) if any(free) else None,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
    saved = _saved_limits(network, signature) if network.program else []
    return Program(exported, _guards(fakes[0], signature, example, reads) + saved)
