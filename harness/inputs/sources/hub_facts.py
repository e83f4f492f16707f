"""What a Hugging Face model's configuration says of its inputs, its outputs and its task."""

import re
from typing import Any

from harness.core.options import TaskName
from harness.inputs.sources.facts import Facts, InputSpec
from harness.records import Activation

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
EMBEDDING_OUTPUTS = ("embedding", "last_hidden_state", "pooler_output", "text_embeds", "image_embeds")
LOGIT_OUTPUTS = ("logits", "start_logits", "end_logits", "prediction_logits")
HEADS: dict[str, TaskName] = {
    "TokenClassification": "tag", "QuestionAnswering": "answer", "ObjectDetection": "detect",
    "SemanticSegmentation": "segment", "CTC": "transcribe",
}  # fmt: skip
CLASSIFIER = re.compile(r"(Sequence|Image|Audio)Classification(WithTeacher)?")


def _cross_encoder_activation(config: Any) -> str | None:
    named = (getattr(config, "sentence_transformers", None) or {}).get("activation_fn")
    return named or getattr(config, "sbert_ce_default_activation_function", None)


def _classifier_task(config: Any) -> tuple[TaskName | None, Activation]:
    """As transformers' pipelines and sentence-transformers read it."""
    if config.num_labels == 1 and (named := _cross_encoder_activation(config)):
        return "rank", "sigmoid" if named.endswith("Sigmoid") else "none"
    if config.problem_type == "regression":
        return "regress", "none"
    if config.problem_type == "multi_label_classification":
        return "multi-label", "sigmoid"
    return (None, "sigmoid") if config.num_labels == 1 else ("classify", "softmax")


def _add_task(facts: Facts, model: Any) -> None:
    head = type(model).__name__.rpartition("For")[2]
    if hasattr(model, "after_pooling") or (
        model.main_input_name == "pixel_values" and model.base_model is model
    ):
        facts.task = "embed"
    elif CLASSIFIER.fullmatch(head):
        facts.task, facts.activation = _classifier_task(model.config)
        facts.one_score = facts.task is None
    elif head in HEADS:
        facts.task = HEADS[head]
        facts.activation = "softmax" if facts.task in ("tag", "segment") else None


def add_facts(facts: Facts, model: Any) -> None:
    config, accepted = model.config, {spec.name for spec in facts.inputs}
    facts.takes_containers, facts.missing_weights = False, getattr(model, "missing_weights", [])
    if model.main_input_name == "input_ids":
        facts.takes_text = True
        taken = [name for name in TEXT_INPUTS if name in accepted]
        facts.inputs = [InputSpec(name, "int64", ("sequence",), name == "input_ids") for name in taken]
    else:
        others = [spec for spec in facts.inputs if spec.name != model.main_input_name]
        facts.inputs = [InputSpec(model.main_input_name, "float32"), *others]
    _add_task(facts, model)
    names = [name for _, name in sorted((config.id2label or {}).items())]
    is_unnamed = any(re.fullmatch(r"LABEL_\d+", name) for name in names)
    if names and facts.task != "embed" and (not is_unnamed or facts.task == "detect"):
        facts.classes, facts.pretrained_classes = names, True
    facts.output_kinds = dict.fromkeys(EMBEDDING_OUTPUTS, "embeddings")
    if not facts.one_score and facts.task != "regress":
        facts.output_kinds |= dict.fromkeys(LOGIT_OUTPUTS, "logits")


def add_image_size(facts: Facts, config: Any) -> None:
    """For a model that has no image processor."""
    if not facts.takes_text and isinstance(size := getattr(config, "image_size", None), int):
        facts.inputs[0] = InputSpec(facts.inputs[0].name, "float32", (config.num_channels, size, size))
