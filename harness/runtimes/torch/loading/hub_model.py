"""Hugging Face models. Only classes that ship in transformers are used, so no code from a hub runs."""

from typing import Any

import torch

from harness.core import InputError, describe
from harness.core.hub import require_file, transformers
from harness.core.imports import without_collecting
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.sentence_config import SentenceConfig, read_config
from harness.runtimes.torch.loading.sentence_head import add_head

TIMM = "timm_wrapper"
DETECTOR_OUTPUTS = ("logits", "pred_boxes")

# Imported now, so that its time and memory count as the runtime's and not the model's.
with without_collecting():
    _transformers = transformers()
    _ = _transformers.AutoModel, _transformers.PreTrainedModel


def _config(place: str, folder: str) -> Any:
    require_file(place, f"{folder}config.json")
    settings, _ = _transformers.PretrainedConfig.get_config_dict(place, subfolder=folder)
    if settings.get("model_type") not in _transformers.CONFIG_MAPPING:
        raise InputError(f"{place} needs code from outside transformers, and code from a hub never runs")
    # These settings can name a kernel to fetch from the hub.
    for setting in ("attn_implementation", "_attn_implementation", "experts_implementation"):
        if "/" in str(settings.get(setting, "")):
            message = f"{place} asks for the kernel {settings[setting]}, and code from a hub never runs"
            raise InputError(message)
    return _transformers.AutoConfig.from_pretrained(place, subfolder=folder, trust_remote_code=False)


def _kind(config: Any, pooled: bool) -> Any:
    name = (config.architectures or ["AutoModel"])[0]
    if config.model_type == TIMM and config.num_labels and not pooled:
        return _transformers.AutoModelForImageClassification
    if pooled and not name.endswith("EncoderModel"):
        return _transformers.AutoModel
    return getattr(_transformers, name, _transformers.AutoModel)


def _skipped_tokens(place: str, sentence: SentenceConfig, asked: str | None) -> int:
    """Those up to the prompt's end, for a model that does not pool them."""
    if not (prompt := sentence.prompt(asked)) or not sentence.head:
        return 0
    if sentence.head[0].settings.get("include_prompt", True):
        return 0
    folder = sentence.encoder.folder
    tokenizer = _transformers.AutoTokenizer.from_pretrained(place, subfolder=folder, trust_remote_code=False)
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - (ids[-1] in tokenizer.all_special_ids)


def _detections_alone(model: Any, args: Any, outputs: Any) -> dict[str, torch.Tensor]:
    return {name: outputs[name] for name in DETECTOR_OUTPUTS}


def _pretrained(place: str, folder: str, pooled: bool) -> Any:
    settings = {"dtype": "float32", "trust_remote_code": False, "weights_only": True, "subfolder": folder}
    try:
        kind = _kind(_config(place, folder), pooled)
        model, report = kind.from_pretrained(place, output_loading_info=True, **settings)
    except ImportError as error:
        if "timm" not in str(error).lower():
            raise InputError(f"{place} cannot be loaded: {describe(error)}") from None
        raise InputError(
            f'{place} needs timm, and a torchvision that suits your PyTorch: pip install ".[timm]"'
        ) from None
    # Some weights serve only in training. If one that is missing does count, the outputs show it.
    model.missing_weights, stored = sorted(report["missing_keys"]), model.state_dict()
    for name in model.missing_weights:
        if stored[name].is_floating_point():
            stored[name].fill_(torch.nan)
    return model


def load(source: ModuleSource) -> Any:
    place, sentence = source.location, read_config(source.location)
    pooled = source.pooled or bool(sentence.head)
    model = _pretrained(place, sentence.encoder.folder, pooled)
    config, name = model.config, type(model).__name__
    if pooled:
        skipped = _skipped_tokens(place, sentence, source.prompt)
        add_head(model, place, sentence.head, skipped, sentence.settings.get("truncate_dim"))
    elif name.endswith("ForObjectDetection"):
        model.register_forward_hook(_detections_alone)
    elif name.endswith("ForSequenceClassification") and getattr(config, "pad_token_id", 0) is None:
        ends = getattr(config, "eos_token_id", None)  # a decoder finds its last token by the padding
        config.pad_token_id = ends[0] if isinstance(ends, list) else ends
    return model
