"""PyTorch's transformer layers read their masks to pick a fast path. A graph takes neither read along."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from harness.core import Arrays
from harness.runtimes.torch.capture.python_calls import defining
from harness.runtimes.torch.loading.network import Network, to_tensors

MASK, MASK_PLACE = "src_key_padding_mask", 2


def _padding_mask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    return args[MASK_PLACE] if len(args) > MASK_PLACE else kwargs.get(MASK)


def _encoders_that_drop_padding(network: Network, example: Arrays) -> list[nn.TransformerEncoder]:
    """Seen in a run with no padding, since a dozen conditions decide it."""
    encoders = [part for part in network.module.modules() if isinstance(part, nn.TransformerEncoder)]
    nested: set[nn.Module] = set()

    def unpad(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        mask = _padding_mask(args, kwargs)
        return None if mask is None else (args[:MASK_PLACE], kwargs | {MASK: torch.zeros_like(mask)})

    def note(layer: nn.Module, args: tuple[Any, ...]) -> None:
        if args[0].is_nested:
            nested.add(layer)

    with ExitStack() as hooks, torch.no_grad():
        for encoder in encoders:
            hooks.enter_context(encoder.register_forward_pre_hook(unpad, with_kwargs=True))
            hooks.enter_context(encoder.layers[0].register_forward_pre_hook(note))
        if encoders:
            network(to_tensors(example))
    return [encoder for encoder in encoders if encoder.layers[0] in nested]


@contextmanager
def _dropping_padding(encoder: nn.TransformerEncoder) -> Iterator[None]:
    """In inference mode, padded positions leave the layers as zeros, if all padding is on the right."""
    masks: list[torch.Tensor | None] = []

    def remember(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        has_other_mask = (args[1] if len(args) > 1 else kwargs.get("mask")) is not None
        masks.append(None if has_other_mask else _padding_mask(args, kwargs))

    def drop(_: nn.Module, __: Any, states: torch.Tensor) -> torch.Tensor:
        if not masks or (mask := masks.pop()) is None:
            return states
        padded = mask if mask.dtype == torch.bool else mask != 0
        on_the_right = ((padded.long().cumsum(1) > 0) == padded).all()
        return states.masked_fill((padded & on_the_right).unsqueeze(-1), 0)

    before = encoder.register_forward_pre_hook(remember, with_kwargs=True)
    with before, encoder.layers[-1].register_forward_hook(drop):
        yield


@contextmanager
def without_fast_paths(network: Network, example: Arrays) -> Iterator[None]:
    """The plain path, with the results of the fast one."""
    with ExitStack() as stack:
        for encoder in _encoders_that_drop_padding(network, example):
            stack.enter_context(_dropping_padding(encoder))
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        # It compares the mask with a causal one, only to choose a kernel.
        home = vars(nn.modules.transformer)
        stack.enter_context(
            defining(home, "_detect_is_causal_mask", lambda _, hint=None, size=None: hint is True)
        )
        yield
