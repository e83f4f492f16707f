"""Tiny models in the hub's layout answer as their own libraries do."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import harness

pytestmark = pytest.mark.slow

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "film", "query", ":"]
TEXTS = ["good", "", "good film, good good film", "映画 film"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}


def save_text_model(kind, **settings):
    torch.manual_seed(0)
    kind(kind.config_class(vocab_size=len(WORDS), **SMALL, **settings)).save_pretrained("model")
    tokenizer = transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)})
    tokenizer.save_pretrained("model")


def pipeline_scores():
    pipeline = transformers.pipeline("text-classification", "model", top_k=None)
    return [[each["score"] for each in sorted(row, key=lambda e: e["label"])] for row in pipeline(TEXTS)]


def test_a_decoder_is_padded_with_the_token_that_its_head_looks_for():
    save_text_model(
        transformers.GPT2ForSequenceClassification, pad_token_id=4, eos_token_id=2, bos_token_id=2
    )
    found = harness.predict("hf:model", TEXTS).predictions
    np.testing.assert_allclose([each.probabilities for each in found], pipeline_scores(), atol=1e-5)


def test_a_regression_head_gives_its_value():
    save_text_model(transformers.BertForSequenceClassification, num_labels=1, problem_type="regression")
    found = harness.predict("hf:model", TEXTS).predictions
    np.testing.assert_allclose([each.values for each in found], pipeline_scores(), atol=1e-5)


def test_a_prompt_is_added_and_left_out_of_the_pooling():
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer import modules

    save_text_model(transformers.BertModel)
    parts = [
        modules.Transformer("model", max_seq_length=8),
        modules.Pooling(16, "mean", include_prompt=False),
        modules.Dense(16, 4),
        modules.Normalize(),
    ]
    prompts = {"query": "query: ", "document": "film "}
    library.SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="query").save("sentences")
    for prompt in (None, "document"):
        found = harness.predict("hf:sentences", TEXTS, prompt=prompt).predictions
        expected = library.SentenceTransformer("sentences").encode(TEXTS, prompt_name=prompt)
        np.testing.assert_allclose([each.embedding for each in found], expected, atol=1e-5)


def test_a_segmenters_mask_is_its_processors():
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    model = transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(num_labels=5, initializer_range=0.5, **sizes)
    ).eval()
    model.save_pretrained("model")
    transformers.SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained("model")
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)).resize((90, 70))
    picture.save("picture.png")
    processor = transformers.AutoImageProcessor.from_pretrained("model", backend="pil")
    with torch.no_grad():
        outputs = model(**processor(picture, return_tensors="pt"))
    (expected,) = processor.post_process_semantic_segmentation(outputs, [(70, 90)])
    assert len(expected.unique()) > 1
    assert (
        np.array(harness.predict("hf:model", "picture.png").predictions[0].mask) == expected.numpy()
    ).mean() > 0.999
