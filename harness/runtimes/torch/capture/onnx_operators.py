"""Operators that the ONNX exporters fix to one size or change, spelled so that they come through."""

import re
import sys
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

ADAPTIVE_POOL = re.compile(r"_?adaptive_(avg|max)_pool(\d)d")


def _windows(size: Any, count: int) -> torch.Tensor:
    """count × size: whether each window of an adaptive pool holds each place."""
    places, numbers = torch.arange(size), torch.arange(count).unsqueeze(1)
    return ((places + 1) * count > numbers * size) & (places * count < (numbers + 1) * size)


def _adaptive_pool(kind: str, values: torch.Tensor, counts: list[int | None]) -> torch.Tensor:
    for axis, count in enumerate(counts, -len(counts)):
        if count is None:
            continue
        rows = values.transpose(axis, -1) if axis != -1 else values
        windows = _windows(rows.size(-1), count)
        if kind == "avg":
            weights = windows.to(values.dtype)
            rows = rows @ (weights / weights.sum(1, keepdim=True)).T
        else:
            rows = torch.where(windows, rows.unsqueeze(-2), torch.finfo(values.dtype).min).amax(-1)
        values = rows.transpose(axis, -1) if axis != -1 else rows
    return values


def _called_by_transformers() -> bool:
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith(("torch.", "harness.")) and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("transformers.")


class ForOnnx(TorchFunctionMode):
    """In transformers a row is wholly masked only at padding, so its attention is left fit for fusing.

    `every_attention` is for a model that then uses those positions after all.
    """

    def __init__(self, every_attention: bool = False) -> None:
        super().__init__()
        self.every_attention, self.left_attention = every_attention, False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.scaled_dot_product_attention:
            return self._attention(args, kwargs)
        if function is functional.multi_head_attention_forward:  # it calls the one above
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if pool := ADAPTIVE_POOL.fullmatch(getattr(function, "__name__", "")):
            values, counts = args[0], args[1] if len(args) > 1 else kwargs["output_size"]
            counts = list(counts) if isinstance(counts, list | tuple) else [counts] * int(pool[2])
            is_free = not all(isinstance(size, int) for size in values.shape[-len(counts) :])
            is_plain = all(isinstance(count, int | None) for count in counts)
            if is_free and is_plain and (pool[1] == "max" or set(counts) != {1}):
                return _adaptive_pool(pool[1], values, counts)
        return function(*args, **kwargs)

    def _attention(self, args: Any, kwargs: Any) -> torch.Tensor:
        """PyTorch gives zeros for a row that is wholly masked. The exporters give a mean, or NaN."""
        mixed = functional.scaled_dot_product_attention(*args, **kwargs)
        mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
        if mask is None:
            return mixed
        if not self.every_attention and _called_by_transformers():
            self.left_attention = True
            return mixed
        allowed = mask if mask.dtype == torch.bool else mask > -torch.inf
        return torch.where(allowed.any(-1, keepdim=True), mixed, 0.0)
