"""Pretrained models go from an id and a data file to a verdict, and answer as their own libraries do."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from support import run_onnx

import harness

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.hub

WITHIN = 1e-4
SUBJECTS = ["Anna Berg", "Tom", "The staff of Siemens", "Maria Lopez"]
PLACES = ["Paris", "New York", "a village near Kyoto", "Nairobi", "Lake Geneva"]
VERDICTS = {"loved the film, and said so": "positive", "hated the dull and stupid film": "negative"}
REVIEWS = [
    (f"{subject} {verdict} in {place}.", label, place)
    for subject, (verdict, label), place in itertools.product(SUBJECTS, VERDICTS.items(), PLACES)
]
LONG = " ".join(text for text, _, _ in REVIEWS * 2)  # past 512 tokens
TEXTS = [
    "",
    "You are an idiot, and I hate you.",
    "  Angela Merkel met Google's Sundar Pichai in Berlin.\n",
    "Der Film war überraschend gut, sagte Jürgen aus München.",
    "这部电影非常好看 😀 映画は退屈でした。 فيلم رائع",
    LONG,
]
PAIRS = [("Who met whom in Berlin?", text) for text in TEXTS] + [("", TEXTS[2]), ("¿Dónde está?", TEXTS[3])]


def write_lines(records):
    Path("data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return "data.jsonl"


def reviews(labelled=False):
    return write_lines({"text": text} | ({"label": label} if labelled else {}) for text, label, _ in REVIEWS)


def photographs():
    """Parts of two real ones, of many shapes. One is grey."""
    Path("photos").mkdir()
    for number in range(12):
        whole = Image.fromarray(load_sample_images().images[number % 2])
        part = whole.crop((10 * number, 7 * number, 640 - 25 * number, 427))
        (part.convert("L") if number == 2 else part).save(f"photos/{number:02}.jpg")
    return sorted(map(str, Path("photos").iterdir()))


def judged(name, data, task, samples, **options):
    """One command gives the verdict. Returns the FP32 file's answers."""
    results = harness.compare(
        f"hf:{name}", data=data, variants=["ort-fp32"], batch=1, threads=1, seconds=1, **options
    )
    assert (results.failures, results.signature.task.name) == ([], task)
    assert results.variant("ort-fp32").status == "ok"
    assert results.recommendations
    return harness.predict(f"hf:{name}", *samples, variant="ort-fp32").predictions, results


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=0, atol=WITHIN)


def in_logit_order(scores, pipeline):
    return [[each["score"] for each in row] for row in by_number(scores, pipeline.model.config.label2id)]


def by_number(scores, numbers):
    return [sorted(row, key=lambda each: numbers[each["label"]]) for row in scores]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/distiluse-base-multilingual-cased-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_embeddings_are_those_of_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    found, _ = judged(name, reviews(), "embed", TEXTS)
    assert_close([each.embedding for each in found], SentenceTransformer(name).encode(TEXTS))
    assert [bool(each.truncated) for each in found] == [text == LONG for text in TEXTS]


def test_a_reranker_scores_as_its_cross_encoder_does():
    from sentence_transformers import CrossEncoder

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    data = write_lines(
        {"query": f"what happened in {asked}", "passage": text, "relevant": int(asked == place)}
        for asked in PLACES
        for text, _, place in REVIEWS[:15]
    )
    found, results = judged(name, data, "rank", PAIRS)
    assert_close([each.score for each in found], CrossEncoder(name).predict(PAIRS))
    metric = results.variant("ort-fp32").parity.task_metric
    assert (metric.name, metric.value) == ("NDCG at 10", pytest.approx(1))


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classify"),
        ("unitary/toxic-bert", "multi-label"),
    ],
)
def test_text_classifiers_score_as_the_pipeline_does(name, task):
    found, _ = judged(name, reviews(labelled=task == "classify"), task, TEXTS)
    pipeline = transformers.pipeline("text-classification", name, top_k=None)
    expected = in_logit_order(pipeline(TEXTS, truncation=True), pipeline)
    assert_close([each.probabilities for each in found], expected)


def test_entities_are_the_pipelines():
    name = "dslim/bert-base-NER"
    found, _ = judged(name, reviews(), "tag", TEXTS)
    pipeline = transformers.pipeline("token-classification", name, aggregation_strategy="simple")
    for own, theirs in zip(found, map(pipeline, TEXTS), strict=True):
        assert [(e.label, e.start, e.end) for e in own.entities] == [
            (e["entity_group"], e["start"], e["end"]) for e in theirs
        ]
        assert_close([e.score for e in own.entities], [e["score"] for e in theirs])
    assert [each.text for each in found[2].entities][:2] == ["Angela Merkel", "Google"]


def test_an_answer_is_the_models_likeliest_span():
    """transformers 5 has no pipeline for this, so the span comes from its model's own logits."""
    name = "distilbert/distilbert-base-cased-distilled-squad"
    data = write_lines({"question": "Where?", "context": t, "answers": [place]} for t, _, place in REVIEWS)
    late = ("Who repaired the bridge?", f"{LONG} The bridge was repaired by Olga Petrova.")
    pairs = [pair for pair in PAIRS if pair[1] not in ("", LONG)]
    (empty, in_last_window, *found), _ = judged(name, data, "answer", [PAIRS[0], late, *pairs])
    assert (empty.text, in_last_window.text) == ("", "Olga Petrova")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    for own, (question, context) in zip(found, pairs, strict=True):
        tokens = tokenizer([question], [context], return_tensors="pt")
        places = [place for place, part in enumerate(tokens.sequence_ids()) if part == 1]
        with torch.no_grad():
            starts, ends = (each[0, [0, *places]].softmax(0)[1:] for each in model(**tokens)[:2])
        scores = torch.outer(starts, ends).triu().tril(29)
        first, last = divmod(int(scores.argmax()), len(places))
        assert_close(own.score, scores.max())
        assert own.start <= tokens.token_to_chars(places[first]).start
        assert own.end >= tokens.token_to_chars(places[last]).end
        assert own.text == context[own.start : own.end]


def image_pipeline(task, name):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return transformers.pipeline(task, name, image_processor=processor)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_image_classifiers_score_as_the_pipeline_does(name):
    photos = photographs()
    found, _ = judged(name, "photos", "classify", photos[:4])
    for own, theirs in zip(found, image_pipeline("image-classification", name)(photos[:4]), strict=True):
        assert own.label == theirs[0]["label"]
        assert_close(sorted(own.probabilities, reverse=True)[:5], [each["score"] for each in theirs])


def test_image_embeddings_are_the_pipelines():
    name, photos = "facebook/dinov2-small", photographs()
    found, _ = judged(name, "photos", "embed", photos[:4])
    expected = image_pipeline("image-feature-extraction", name)(photos[:4], pool=True)
    assert_close([each.embedding for each in found], np.concatenate(expected))


@pytest.mark.timm
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/mobilenetv3_small_100.lamb_in1k"])
def test_timm_classifiers_score_as_timm_does(name):
    import timm

    photos = photographs()
    found, _ = judged(name, "photos", "classify", photos[:4])
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        logits = model(torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos[:4]]))
    assert_close([each.probabilities for each in found], logits.softmax(1))


@pytest.mark.timm
def test_boxes_are_those_of_detrs_processor():
    name, photos = "facebook/detr-resnet-50", photographs()
    found, _ = judged(name, "photos", "detect", photos[:4])
    pipeline = image_pipeline("object-detection", name)
    assert any(each.boxes for each in found)
    for own, photo in zip(found, (Image.open(each).convert("RGB") for each in photos), strict=False):
        with torch.no_grad():  # the pipeline itself rounds its boxes to pixels
            outputs = pipeline.model(**pipeline.image_processor(photo, return_tensors="pt"))
        (theirs,) = pipeline.image_processor.post_process_object_detection(outputs, 0.5, [photo.size[::-1]])
        order, size = theirs["scores"].argsort(descending=True), np.tile(photo.size, 2)
        assert [box.index for box in own.boxes] == theirs["labels"][order].tolist()
        assert_close([box.score for box in own.boxes], theirs["scores"][order])
        assert_close(np.reshape([b.box for b in own.boxes], (-1, 4)) / size, theirs["boxes"][order] / size)


@pytest.mark.timm
def test_a_torchvision_detector_is_exported_with_its_suppression():
    from torchvision.models import detection

    torch.manual_seed(0)
    model = detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=3, min_size=64, max_size=96)
    photos, options = photographs(), {"input_shape": "3,64,96", "normalize": "unit", "task": "detect"}
    manifest = harness.export(model.eval(), data="photos", variants=["ort-fp32"], name="net", **options)
    assert manifest.variants[1].status == "ok"
    pixels = np.array(Image.open(photos[0]).resize((96, 64)), np.float32).transpose(2, 0, 1)[None] / 255
    with torch.no_grad():
        (expected,) = model(torch.from_numpy(pixels))
    boxes, _, scores = run_onnx("exports/net/model.fp32.onnx", pixels)
    assert len(boxes) == len(expected["boxes"]) > 0
    assert_close(scores, expected["scores"])


VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = {"hello": "həlˈoʊ", "good morning": "ɡˈʊd mˈɔːɹnɪŋ", "my friend": "maɪ fɹˈɛnd", "water": "wˈɔːɾɚ"}


def voice_inputs(phrases):
    """A piper voice's. With no noise, it says the same each time."""
    settings = json.loads(
        Path(transformers.utils.cached_file("rhasspy/piper-voices", f"{VOICE}.json")).read_bytes()
    )
    sounds = "^" + " ".join(PHONEMES[phrase] for phrase in phrases) + "."
    ids = [number for sound in f"{'_'.join(sounds)}_$" for number in settings["phoneme_id_map"][sound]]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}


def test_speech_is_written_down_as_the_pipeline_does():
    name, voice = "facebook/wav2vec2-base-960h", transformers.utils.cached_file("rhasspy/piper-voices", VOICE)
    Path("speech").mkdir()
    for number, phrases in enumerate(itertools.permutations(PHONEMES, 2)):
        wave, rate = run_onnx(voice, voice_inputs(phrases))[0].reshape(-1), (16000, 44100)[number % 2]
        soundfile.write(f"speech/{number}.flac", soxr.resample(wave, 22050, rate), rate)
        Path(f"speech/{number}.txt").write_text(" ".join(phrases))
    waves = [soundfile.read(f"speech/{number}.flac", dtype="float32")[0] for number in (0, 2, 4)]
    waves += [np.concatenate(waves * 8), np.zeros(8000, np.float32)]
    for number, wave in enumerate(waves):
        soundfile.write(f"{number}.wav", wave, 16000, "FLOAT")
    found, results = judged(name, "speech", "transcribe", [f"{number}.wav" for number in range(len(waves))])
    pipeline = transformers.pipeline("automatic-speech-recognition", name)
    assert [each.text for each in found] == [pipeline(wave)["text"] for wave in waves]
    metric = results.variant("ort-fp32").parity.task_metric
    assert metric.name == "word error rate"
    assert metric.value < 0.5


def test_a_voice_with_an_input_that_has_no_batch_axis_is_timed():
    np.savez("phonemes.npz", **voice_inputs(PHONEMES))
    voice = transformers.utils.cached_file("rhasspy/piper-voices", VOICE)
    results = harness.compare(
        voice, test_data="phonemes.npz", variants=["ort-fp32"], batch=1, threads=1, seconds=1
    )
    assert [timing.variant for timing in results.timings] == ["ort-fp32"]
