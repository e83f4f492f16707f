"""What a Hugging Face model's configuration says of its inputs and outputs."""

import contextlib
import re
from typing import Any

from harness.core import InputError
from harness.core.hub import require_file
from harness.inputs.sources.facts import Facts, InputSpec

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
EMBEDDING_OUTPUTS = ("last_hidden_state", "pooler_output", "text_embeds", "image_embeds")
LOGIT_OUTPUTS = ("logits", "start_logits", "end_logits", "prediction_logits")


def add_facts(facts: Facts, model: Any) -> None:
    config, accepted = model.config, {spec.name for spec in facts.inputs}
    if model.main_input_name == "input_ids":
        facts.takes_text = True
        taken = [name for name in TEXT_INPUTS if name in accepted]
        facts.inputs = [InputSpec(name, "int64", ("sequence",), name == "input_ids") for name in taken]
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
