"""Hugging Face models. Only classes that ship in transformers are used, so no code from a hub runs."""

import contextlib
import re
from typing import Any

from harness.errors import InputError
from harness.imports import without_collecting
from harness.sources.facts import Facts, InputSpec
from harness.sources.processors import require_file, transformers
from harness.wording import some

# Imported now, so that its time and memory count as the runtime's and not the model's.
with without_collecting():
    _transformers = transformers()
    _ = _transformers.AutoModel, _transformers.PreTrainedModel

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
EMBEDDING_OUTPUTS = ("last_hidden_state", "pooler_output", "text_embeds", "image_embeds")
LOGIT_OUTPUTS = ("logits", "start_logits", "end_logits", "prediction_logits")


def load(place: str) -> Any:
    require_file(place, "config.json")
    settings, _ = _transformers.PretrainedConfig.get_config_dict(place)
    if settings.get("model_type") not in _transformers.CONFIG_MAPPING:
        raise InputError(f"{place} needs code from outside transformers, and code from a hub never runs")
    config = _transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    # These settings can name a kernel to fetch from the hub.
    for setting in ("attn_implementation", "_attn_implementation", "experts_implementation"):
        if "/" in str(settings.get(setting, "")):
            raise InputError(
                f"{place} asks for the kernel {settings[setting]}, and code from a hub never runs"
            )
    kind = getattr(_transformers, (config.architectures or ["AutoModel"])[0], _transformers.AutoModel)
    model, report = kind.from_pretrained(
        place, dtype="float32", trust_remote_code=False, weights_only=True, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{place} has no weights for {some(missing, 8)}")
    return model


def add_facts(facts: Facts, model: Any) -> None:
    config, accepted = model.config, {spec.name for spec in facts.inputs}
    if model.main_input_name == "input_ids":
        facts.takes_text = True
        facts.inputs = [
            InputSpec(name, "int64", ("sequence",), required=name == "input_ids")
            for name in TEXT_INPUTS
            if name in accepted
        ]
    else:
        others = [spec for spec in facts.inputs if spec.name != model.main_input_name]
        facts.inputs = [InputSpec(model.main_input_name, "float32"), *others]
    names = [name for _, name in sorted((config.id2label or {}).items())]
    if names and not any(re.fullmatch(r"LABEL_\d+", name) for name in names):
        facts.classes, facts.pretrained_classes = names, True
    facts.output_kinds = dict.fromkeys(EMBEDDING_OUTPUTS, "embeddings")
    is_score = config.problem_type == "regression" or config.num_labels == 1
    if not (is_score and "Classification" in type(model).__name__):  # a language model's labels mean nothing
        facts.output_kinds |= dict.fromkeys(LOGIT_OUTPUTS, "logits")
    wanted = "tokenizer_config.json" if facts.takes_text else "preprocessor_config.json"
    if config.name_or_path:
        with contextlib.suppress(InputError):
            require_file(config.name_or_path, wanted)
            facts.processor = config.name_or_path
    if facts.processor is None and isinstance(size := getattr(config, "image_size", None), int):
        facts.inputs[0] = InputSpec(model.main_input_name, "float32", (config.num_channels, size, size))
