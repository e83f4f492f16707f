"""Hugging Face models: tiny ones made here, and pretrained ones in the `hub` environment."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import run_onnx

import harness
from harness import InputError
from harness.records.manifest import Manifest

transformers = pytest.importorskip("transformers")

WORDS = ["the", "film", "plot", "was", "is", "never", "quite", "dull", "moving", "awful", "great"]
SENTENCES = [
    " ".join(filter(None, words))
    for words in itertools.product(
        ["the film", "the plot"], ["was", "is"], ["", "never", "quite", "never quite"], WORDS[7:]
    )
]


def test_a_text_model_keeps_a_free_length_and_its_own_tokenizer_and_classes():
    vocabulary = {
        word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    }
    transformers.BertTokenizer(vocabulary).save_pretrained("tiny")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), id2label={0: "bad", 1: "good"}, initializer_range=0.1, **sizes
    )
    transformers.set_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained("tiny")
    Path("lines.txt").write_text("\ufeff" + "\r\n\r\n".join(SENTENCES), encoding="utf-8")
    harness.tune("hf:tiny", data="lines.txt", sequence_length=24, batch=1, threads=1, seconds=12)
    manifest = Manifest.read(Path("exports/tiny") / "manifest.json")
    assert (manifest.data.train + manifest.data.validation + manifest.data.test, manifest.data.classes) == (
        64,
        ["bad", "good"],
    )
    assert (manifest.signature.output_kinds, manifest.signature.timed_shapes["input_ids"]) == (
        {"logits": "logits"},
        [24],
    )
    assert {"ort-fp32", "ort-int8-dynamic", "ort-tuned"} <= {
        v.name for v in manifest.variants if v.status == "ok"
    }
    ids = np.arange(3 * 41).reshape(3, 41) % len(vocabulary)
    feed = {
        "input_ids": ids,
        "attention_mask": (np.arange(41) < [[41], [9], [2]]).astype(int),
        "token_type_ids": 0 * ids,
    }
    fp32, tuned = (run_onnx(f"exports/tiny/model.{name}.onnx", feed)[0] for name in ("fp32", "tuned-b1-t1"))
    np.testing.assert_allclose(tuned, fp32, atol=0.2 * np.abs(fp32).max())


def test_code_from_a_hub_never_runs():
    Path("custom").mkdir()
    Path("custom/code.py").write_text("open('ran', 'w')")
    Path("custom/config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "code.Config"}})
    )
    with pytest.raises(InputError, match="code from a hub never runs"):
        harness.inspect("hf:custom")
    assert not Path("ran").exists()


def pictures():
    Path("pictures").mkdir()
    for index in range(24):
        noise = np.random.default_rng(index).integers(0, 256, (4 + index, 5, 3), np.uint8)
        Image.fromarray(noise).resize((96, 64), Image.Resampling.BICUBIC).save(f"pictures/{index}.png")
    return "pictures"


def lines():
    Path("lines.txt").write_text("\n".join(SENTENCES))
    return "lines.txt"


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("microsoft/resnet-50", pictures),
        ("google/vit-base-patch16-224", pictures),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", lines),
        ("sentence-transformers/all-MiniLM-L6-v2", lines),
        ("Xenova/all-MiniLM-L6-v2", lines),
    ],
)
def test_pretrained_models_go_through_compare(name, data):
    model, options = f"hf:{name}", {}
    if name.startswith("Xenova"):
        model, options = (
            transformers.utils.cached_file(name, "onnx/model.onnx"),
            {"processor": model, "output_kind": "embeddings"},
        )
    results = harness.compare(model, data=data(), batch=1, threads=1, seconds=1, **options)
    print(results.report.read_text().partition("![")[0])
    assert not results.failures
    assert results.variant("ort-fp32").parity.passed
    for variant in results.variants:
        assert variant.status != "rejected" or not variant.file.startswith("model.")
    assert results.variant(results.recommendations[0].variant).status == "ok"
