"""Hugging Face models. Only classes that ship in transformers are used, so no code from a hub runs."""

from typing import Any

from harness.core import InputError, some
from harness.core.hub import require_file, transformers
from harness.core.imports import without_collecting

# Imported now, so that its time and memory count as the runtime's and not the model's.
with without_collecting():
    _transformers = transformers()
    _ = _transformers.AutoModel, _transformers.PreTrainedModel


def load(place: str) -> Any:
    require_file(place, "config.json")
    settings, _ = _transformers.PretrainedConfig.get_config_dict(place)
    if settings.get("model_type") not in _transformers.CONFIG_MAPPING:
        raise InputError(f"{place} needs code from outside transformers, and code from a hub never runs")
    config = _transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    # These settings can name a kernel to fetch from the hub.
    for setting in ("attn_implementation", "_attn_implementation", "experts_implementation"):
        if "/" in str(settings.get(setting, "")):
            message = f"{place} asks for the kernel {settings[setting]}, and code from a hub never runs"
            raise InputError(message)
    kind = getattr(_transformers, (config.architectures or ["AutoModel"])[0], _transformers.AutoModel)
    no_code = {"trust_remote_code": False, "weights_only": True}
    model, report = kind.from_pretrained(place, dtype="float32", output_loading_info=True, **no_code)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{place} has no weights for {some(missing, 8)}")
    return model
