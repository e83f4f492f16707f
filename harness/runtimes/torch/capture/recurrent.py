"""Recurrent layers as ONNX's own operators, with a free length, and with lengths in place of packing.

torch.export unrolls them over the example's length, and cannot follow a PackedSequence.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.nn.utils import rnn as packing

from harness.runtimes.torch.capture.python_calls import defining, namespaces

# The operator, the places of PyTorch's gates in ONNX's order, and its attributes for one direction.
OPERATORS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", [0], {}),
    "RNN_RELU": ("RNN", [0], {"activations": ["Relu"]}),
}


@dataclass(frozen=True)
class Unpacked:
    """Stands for a PackedSequence."""

    steps: torch.Tensor  # time × batch × features
    lengths: torch.Tensor


def _pack(
    input: torch.Tensor, lengths: torch.Tensor, batch_first: bool = False, enforce_sorted: bool = True
) -> Unpacked:
    return Unpacked(input.transpose(0, 1) if batch_first else input, lengths.long())


def _unpack(
    sequence: Unpacked, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None
) -> tuple[torch.Tensor, torch.Tensor]:
    steps, lengths = sequence.steps, sequence.lengths
    if total_length is None:
        total_length = lengths.max().item()
        torch._check(total_length >= 1)
    times = torch.arange(total_length)
    steps = steps.index_select(0, times.clamp(max=steps.size(0) - 1))
    steps = torch.where((times.unsqueeze(1) < lengths).unsqueeze(-1), steps, padding_value)
    return steps.transpose(0, 1) if batch_first else steps, lengths


def _weights(layer: nn.RNNBase, kind: str, number: int) -> torch.Tensor:
    order = OPERATORS[layer.mode][1]
    ends = ("", "_reverse") if layer.bidirectional else ("",)
    directions = [getattr(layer, f"{kind}_l{number}{end}") for end in ends]
    size = layer.hidden_size
    return torch.stack([torch.cat([each[g * size : (g + 1) * size] for g in order]) for each in directions])


def _run(layer: nn.RNNBase, steps: torch.Tensor, lengths: torch.Tensor | None, start: Any) -> tuple[Any, Any]:
    operator, _, own = OPERATORS[layer.mode]
    directions, state_count = 1 + layer.bidirectional, 2 if operator == "LSTM" else 1
    attributes = {name: x * directions if isinstance(x, list) else x for name, x in own.items()}
    direction = "bidirectional" if layer.bidirectional else "forward"
    attributes |= {"hidden_size": layer.hidden_size, "direction": direction}
    starts = [] if start is None else list(start) if operator == "LSTM" else [start]
    state_shape = [directions, steps.size(1), layer.hidden_size]
    ends = []
    for number in range(layer.num_layers):
        biases = [_weights(layer, kind, number) for kind in ("bias_ih", "bias_hh") if layer.bias]
        inputs = [
            steps,
            _weights(layer, "weight_ih", number),
            _weights(layer, "weight_hh", number),
            torch.cat(biases, 1) if biases else None,
            None if lengths is None else lengths.int(),
            *(state[number * directions : (number + 1) * directions] for state in starts),
        ]
        dtypes = [steps.dtype] * (1 + state_count)
        shapes = [[steps.size(0), *state_shape], *[state_shape] * state_count]
        as_onnx = torch.onnx.ops.symbolic_multi_out
        steps, *states = as_onnx(operator, inputs, attributes, dtypes=dtypes, shapes=shapes)
        steps = steps.transpose(1, 2).flatten(2)
        ends.append(states)
    joined = tuple(torch.cat(each) for each in zip(*ends, strict=True))
    return steps, joined if operator == "LSTM" else joined[0]


def _forward_of(kind: type[nn.RNNBase]) -> Any:
    plain = kind.forward

    def forward(layer: nn.RNNBase, input: Any, hx: Any = None) -> Any:
        if isinstance(input, Unpacked) and not layer.proj_size:
            steps, state = _run(layer, input.steps, input.lengths, hx)
            return Unpacked(steps, input.lengths), state
        if layer.proj_size or input.ndim != 3:  # ONNX has no such form
            return plain(layer, input, hx)
        steps, state = _run(layer, input.transpose(0, 1) if layer.batch_first else input, None, hx)
        return steps.transpose(0, 1) if layer.batch_first else steps, state

    return forward


@contextmanager
def as_onnx_operators(model: nn.Module) -> Iterator[None]:
    stand_ins = {id(packing.pack_padded_sequence): _pack, id(packing.pad_packed_sequence): _unpack}
    with ExitStack() as stack:
        if any(isinstance(part, nn.RNNBase) for part in model.modules()):
            for kind in (nn.LSTM, nn.GRU, nn.RNN):
                stack.enter_context(mock.patch.object(kind, "forward", _forward_of(kind)))
            for namespace in (vars(packing), *namespaces(model)):
                for name, value in list(namespace.items()):
                    if id(value) in stand_ins:
                        stack.enter_context(defining(namespace, name, stand_ins[id(value)]))
        yield
