"""A hub model's tokenizer, image processor and audio processor, as steps that are data. Runs in a worker."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from tokenizers import Tokenizer, normalizers

from harness.core import InputError, limits
from harness.core.hub import optional_file, optional_json
from harness.inputs.sources.facts import Processors
from harness.inputs.sources.hub_pictures import picture_steps, timm_steps
from harness.inputs.sources.library import LibraryTextSteps, load_processor
from harness.runtimes.torch.loading.sentence_config import SentenceConfig, pooling_modes, read_config
from harness.tasks.preprocessing.audio import AudioSteps
from harness.tasks.preprocessing.text import Part, TextSteps
from harness.tasks.transcribe import spelled

LONGEST_BY_DEFAULT = 512
PARTS: dict[str, Part] = {"input_ids": "ids", "attention_mask": "mask", "token_type_ids": "types"}
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json")


def _longest(tokenizer: Any, config: Any, sentence: SentenceConfig) -> int:
    if own := sentence.encoder.settings.get("max_seq_length"):
        return int(own)
    longest = tokenizer.model_max_length
    longest = longest if longest <= limits.SEQUENCE_LENGTH else LONGEST_BY_DEFAULT
    positions = getattr(config, "max_position_embeddings", None) or 0
    return min(longest, positions) if positions > 0 else longest


def _definition(tokenizer: Any, lower_case: bool) -> str:
    own = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    if lower_case:
        own.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [own.normalizer])])
    return own.to_str()


def _text_steps(place: str, config: Any, sentence: SentenceConfig, prompt: str) -> TextSteps:
    tokenizer = load_processor("AutoTokenizer", place, sentence.encoder.folder)
    # A decoder finds its last token by the model's own padding id. Language models come without any.
    pad_ids = getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id, 0
    is_data = hasattr(tokenizer, "backend_tokenizer")
    lower_case = bool(sentence.encoder.settings.get("do_lower_case"))
    return (TextSteps if is_data else LibraryTextSteps)(
        inputs={name: (part, "int64") for name, part in PARTS.items() if name in tokenizer.model_input_names},
        longest=_longest(tokenizer, config, sentence),
        pad_id=next(each for each in pad_ids if each is not None and each >= 0),
        tokenizer=_definition(tokenizer, lower_case) if is_data else place,
        pad_type=tokenizer.pad_token_type_id,
        pad_side=tokenizer.padding_side,
        cut_side=tokenizer.truncation_side,
        prompt=prompt,
    )


def _pooling(sentence: SentenceConfig) -> str | None:
    if not sentence.head:
        return "mean"
    pooling, *others = sentence.head
    steps = [*pooling_modes(pooling), *(part.kind.lower() for part in others)]
    is_plain = steps[0] in ("mean", "cls") and steps[1:] in ([], ["normalize"])
    return ", ".join(steps) if is_plain and pooling.settings.get("include_prompt", True) else None


def _has_tokenizer(place: str, folder: str = "") -> bool:
    return any(optional_file(place, folder + name) for name in TOKENIZER_FILES)


def _with_audio(found: Processors) -> Processors:
    extractor = load_processor("AutoFeatureExtractor", found.place)
    if extractor.model_input_names[0] != "input_values" or extractor.feature_size != 1:
        return replace(
            found, problem=f"hf:{found.place} takes spectrograms, and the harness reads only waveforms"
        )
    mask = "attention_mask" if extractor.return_attention_mask else None
    normalize = getattr(extractor, "do_normalize", False)
    audio = AudioSteps("input_values", extractor.sampling_rate, normalize, extractor.padding_value, mask)
    if not _has_tokenizer(found.place):
        return replace(found, audio=audio)
    tokenizer = load_processor("AutoTokenizer", found.place)
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    tokens = [token.lower() for token in tokens] if getattr(tokenizer, "do_lower_case", False) else tokens
    space = getattr(tokenizer, "word_delimiter_token", None) or "|"
    return replace(found, audio=audio, vocabulary=spelled(tokens, tokenizer.pad_token_id, space))


def _with_media(found: Processors) -> Processors:
    if timm := optional_json(found.place, "config.json").get("pretrained_cfg"):
        return replace(found, pictures=timm_steps(timm), takes_pictures=True)
    settings = optional_json(found.place, "preprocessor_config.json")
    if not settings:
        both = optional_json(found.place, "processor_config.json")
        settings = both.get("feature_extractor") or both.get("image_processor")
    if not settings:
        return found
    if "sampling_rate" in settings:
        return _with_audio(found)
    return replace(found, pictures=picture_steps(found.place), takes_pictures=True)


def read_processors(
    place: str, prompt: str | None, config: Any = None, main_input: str | None = None
) -> Processors:
    """A failure counts only once that kind of sample is read: arrays need no processor."""
    found = Processors(place)
    try:
        if main_input != "input_ids":
            found = _with_media(found)
        sentence = read_config(place)
        wants_text = main_input in (None, "input_ids") and not found.audio
        if not wants_text or not _has_tokenizer(place, sentence.encoder.folder):
            return found
        config = config or SimpleNamespace(**optional_json(place, f"{sentence.encoder.folder}config.json"))
        text = _text_steps(place, config, sentence, sentence.prompt(prompt))
        return replace(found, text=text, pooling=_pooling(sentence))
    except InputError as error:
        return replace(found, problem=str(error))
