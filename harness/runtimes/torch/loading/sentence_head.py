"""Pooling and what follows it, inside the module, so that every exported file has them."""

from typing import Any

import torch
from torch import nn

from harness.core import InputError
from harness.core.hub import optional_file
from harness.runtimes.torch.loading.checkpoint import read_checkpoint
from harness.runtimes.torch.loading.sentence_config import POOLING_FLAGS, Part, pooling_modes

EMBEDDING = "embedding"


class Pooling(nn.Module):
    def __init__(self, modes: list[str], skipped_tokens: int) -> None:
        super().__init__()
        self.modes, self.skipped_tokens = modes, skipped_tokens

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        real = (mask != 0).to(states.dtype).unsqueeze(-1)
        # Real tokens are numbered from 1, wherever the padding is.
        counted = real * (real.cumsum(1) > self.skipped_tokens) if self.skipped_tokens else real
        pooled = [self._pooled(mode, states, real, counted) for mode in self.modes]
        return torch.cat(pooled, -1) if len(pooled) > 1 else pooled[0]

    @staticmethod
    def _pooled(mode: str, states: torch.Tensor, real: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
        if mode == "max":
            return states.masked_fill(counted == 0, -1e9).amax(1)
        if mode in ("cls", "lasttoken"):
            place = (counted if mode == "cls" else counted.cumsum(1)).argmax(1, keepdim=True)
            return states.gather(1, place.expand(-1, -1, states.shape[-1])).squeeze(1)
        weights = counted * real.cumsum(1) if mode == "weightedmean" else counted
        total = weights.sum(1).clamp(min=1e-9)
        return (states * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class Dense(nn.Module):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        sizes = settings["in_features"], settings["out_features"]
        name = settings.get("activation_function") or "torch.nn.Tanh"
        if not name.startswith("torch.nn.") or not hasattr(nn, kind := name.rpartition(".")[2]):
            raise InputError(f"the activation {name} is not one of PyTorch's, and code from a hub never runs")
        self.linear, self.activation = nn.Linear(*sizes, bias=settings.get("bias", True)), getattr(nn, kind)()
        self.residual: nn.Module | None = None
        if settings.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        mapped = self.activation(self.linear(vectors))
        return mapped if self.residual is None else mapped + self.residual(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _layer(place: str, part: Part) -> nn.Module:
    if part.kind in ("Normalize", "Dropout"):
        return Normalize() if part.kind == "Normalize" else nn.Identity()
    reads = part.settings.get("module_input_name", "sentence_embedding")
    if part.kind not in ("Dense", "LayerNorm") or reads != "sentence_embedding":
        raise InputError(f"{place} has a {part.kind} module in a place where the harness cannot build it")
    layer = Dense(part.settings) if part.kind == "Dense" else nn.LayerNorm(part.settings["dimension"])
    paths = (optional_file(place, part.folder + name) for name in ("model.safetensors", "pytorch_model.bin"))
    if (path := next(filter(None, paths), None)) is None:
        raise InputError(f"{place} has no weights for its {part.kind} module")
    layer.load_state_dict({key.removeprefix("norm."): value for key, value in read_checkpoint(path).items()})
    return layer


def _embedding(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> dict[str, Any]:
    states, mask = outputs[0], kwargs.get("attention_mask", args[1] if len(args) > 1 else None)
    if (
        model.main_input_name != "input_ids"
        and (pooled := getattr(outputs, "pooler_output", None)) is not None
    ):
        return {EMBEDDING: pooled.flatten(1)}
    mask = torch.ones_like(states[..., 0]) if mask is None or model.main_input_name != "input_ids" else mask
    vectors = model.after_pooling(model.pooling(states, mask))
    return {EMBEDDING: vectors[:, : model.embedding_width] if model.embedding_width else vectors}


def add_head(model: Any, place: str, head: list[Part], prompt_tokens: int, width: int | None) -> None:
    """By a hook, so that the model keeps its class and its layers' names. With no head, it takes the mean."""
    pooling, *others = head or [Part("Pooling", "", {})]
    if unknown := set(modes := pooling_modes(pooling)) - set(POOLING_FLAGS.values()):
        raise InputError(f"{place} pools by {min(unknown)}, which the harness does not know")
    model.pooling = Pooling(modes, prompt_tokens)
    model.after_pooling = nn.Sequential(*(_layer(place, part) for part in others))
    model.embedding_width = width
    model.register_forward_hook(_embedding, with_kwargs=True)
