"""What a sentence-transformers model says of itself. That library is not needed."""

from dataclasses import dataclass
from typing import Any

from harness.core import InputError, nearest
from harness.core.hub import optional_json

POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls", "pooling_mode_max_tokens": "max", "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean", "pooling_mode_lasttoken": "lasttoken",
}  # fmt: skip
KNOWN = ("Transformer", "Pooling", "Dense", "Normalize", "LayerNorm", "Dropout")


@dataclass(frozen=True)
class Part:
    kind: str
    folder: str  # with its slash, or empty
    settings: dict[str, Any]


@dataclass(frozen=True)
class SentenceConfig:
    encoder: Part
    head: list[Part]  # empty for a model that does not pool
    settings: dict[str, Any]

    def prompt(self, asked: str | None) -> str:
        prompts = {name: text or "" for name, text in (self.settings.get("prompts") or {}).items()}
        if asked is None:
            return prompts.get(self.settings.get("default_prompt_name") or "", "")
        if asked.isidentifier() and asked not in prompts:
            known = nearest(asked, prompts) if prompts else "it has none"
            raise InputError(
                f"--prompt: the model has no prompt {asked!r}; {known}. Or give the text: '{asked}: '"
            )
        return prompts.get(asked, asked)


def pooling_modes(pooling: Part) -> list[str]:
    modes = pooling.settings.get("pooling_mode")
    modes = modes or [mode for flag, mode in POOLING_FLAGS.items() if pooling.settings.get(flag)] or "mean"
    return [modes] if isinstance(modes, str) else modes


def read_config(place: str) -> SentenceConfig:
    parts = []
    for entry in optional_json(place, "modules.json"):
        kind, folder = entry["type"].rpartition(".")[2], f"{entry['path']}/".lstrip("/")
        if not entry["type"].startswith("sentence_transformers.") or kind not in KNOWN or ".." in folder:
            raise InputError(f"{place} has a module that the harness cannot build: {entry['type']}")
        name = "sentence_bert_config.json" if kind == "Transformer" else "config.json"
        has_settings = kind not in ("Normalize", "Dropout")
        parts.append(Part(kind, folder, optional_json(place, folder + name) if has_settings else {}))
    if not parts:
        return SentenceConfig(Part("Transformer", "", {}), [], {})
    encoder, *head = parts
    if encoder.kind != "Transformer" or (head and head[0].kind != "Pooling"):
        order = ", ".join(part.kind for part in parts)
        raise InputError(
            f"{place} has the modules {order}, and the harness needs a Transformer, then Pooling"
        )
    return SentenceConfig(encoder, head, optional_json(place, "config_sentence_transformers.json"))
