"""Each task's figure is that of its reference library."""

import contextlib
import io

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from seqeval.metrics import f1_score as entity_f1
from sklearn import metrics

from harness.records import Prediction, TaskSpec
from harness.tasks.answer import _f1
from harness.tasks.base import Batch
from harness.tasks.boxes import Detections, TrueBoxes, corners, iou, without_overlaps
from harness.tasks.registry import task_of

seeds = given(st.integers(0, 2**32))


def judged(name, labels, reference, output, groups=None, feed=None, **spec):
    """In two batches of unlike size."""
    judge = task_of(TaskSpec(name=name, origin="", outputs=["y"], **spec)).judge()
    feed = np.zeros((len(reference), 1)) if feed is None else feed
    for rows in (slice(0, 7), slice(7, None)):
        own_labels, own_groups = (None if each is None else each[rows] for each in (labels, groups))
        batch = Batch({"x": feed[rows]}, own_labels, len(reference[rows]), None, own_groups)
        judge.add(batch, {"y": reference[rows]}, {"y": output[rows]})
    return judge


def assert_figures(judge, figure, *sides):
    metric = judge.metric()
    assert [metric.reference, metric.value] == pytest.approx([*map(figure, sides)], abs=1e-9)
    assert metric.low <= metric.value <= metric.high


def noisy(random, signal, scale=1.0):
    """A reference near the signal, and a variant near the reference."""
    reference = signal + scale * random.standard_normal(signal.shape)
    return reference, reference + scale * random.standard_normal(signal.shape)


@seeds
def test_accuracy(seed):
    labels = (random := np.random.default_rng(seed)).integers(0, 4, 30)
    sides = noisy(random, 2 * np.eye(4)[labels])
    judge = judged("classify", labels, *sides, activation="softmax")
    assert_figures(judge, lambda logits: metrics.accuracy_score(labels, logits.argmax(1)), *sides)


@seeds
def test_multi_label_f1(seed):
    labels = (random := np.random.default_rng(seed)).integers(0, 2, (30, 5))
    sides = noisy(random, 2.0 * labels - 1)
    judge = judged("multi-label", labels, *sides, activation="sigmoid")
    assert_figures(judge, lambda logits: metrics.f1_score(labels, logits > 0, average="micro"), *sides)


@seeds
def test_mean_absolute_error(seed):
    labels = (random := np.random.default_rng(seed)).standard_normal((30, 3))
    sides = noisy(random, labels)
    assert_figures(
        judged("regress", labels, *sides), lambda y: metrics.mean_absolute_error(labels, y), *sides
    )


@seeds
def test_ndcg_where_the_rows_of_a_query_lie_apart(seed):
    labels = (random := np.random.default_rng(seed)).integers(0, 4, (25, 4))
    sides, groups = noisy(random, labels.reshape(-1, 1) * 1.0), np.tile(np.arange(4), 25)
    judge = judged("rank", labels.reshape(-1), *sides, groups)
    assert_figures(judge, lambda scores: metrics.ndcg_score(labels.T, scores.reshape(25, 4).T, k=10), *sides)


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
@seeds
def test_entity_f1(prefixes, seed):
    tags = np.array(["O", *(f"{prefix}-{kind}" for kind in ("PER", "LOC") for prefix in prefixes)])
    labels = (random := np.random.default_rng(seed)).integers(0, len(tags), (20, 9))
    sides = noisy(random, 3 * np.eye(len(tags))[labels])
    judge = judged("tag", labels, *sides, activation="softmax", classes=tags.tolist())
    assert_figures(judge, lambda y: entity_f1(tags[labels].tolist(), tags[y.argmax(2)].tolist()), *sides)


@pytest.mark.parametrize(
    ("truths", "found", "expected"),
    [
        (["The Cat."], "a cat", 1),
        (["cat sat", "1,000 cats sat"], "1000 cats", 0.8),
        (["cat cat dog"], "cat", 0.5),
        (["the"], "", 1),
        ([""], "cat", 0),
    ],
)
def test_answer_f1_is_squads(truths, found, expected):
    assert _f1(Prediction(text=found), truths) == pytest.approx(expected)


@seeds
def test_mean_iou_without_the_ignored_pixels(seed):
    labels = (random := np.random.default_rng(seed)).integers(0, 3, (10, 6, 8))
    sides = noisy(random, 2 * np.moveaxis(np.eye(3)[labels], 3, 1))
    labels[random.random(labels.shape) < 0.2] = 255
    judge, kept = judged("segment", labels, *sides, feed=sides[0], activation="softmax"), labels != 255
    assert_figures(
        judge, lambda y: metrics.jaccard_score(labels[kept], y.argmax(1)[kept], average="macro"), *sides
    )


@seeds
def test_word_error_rate(seed):
    letters = np.array(["", " ", "a", "b"])
    frames = (random := np.random.default_rng(seed)).integers(0, 4, (12, 40))

    def texts(tokens):
        return ["".join(letters[row[np.diff(row, prepend=-1) != 0]]) for row in tokens]

    sides = noisy(random, 4 * np.eye(4)[frames])
    judge = judged("transcribe", texts(frames), *sides, classes=letters.tolist())
    assert_figures(judge, lambda logits: jiwer.wer(texts(frames), texts(logits.argmax(2))), *sides)


def coco_precision(truths, heads):
    def entry(image, box, kind, **more):
        size = box[2:] - box[:2]
        return {
            "image_id": image,
            "category_id": int(kind),
            "bbox": [*box[:2], *size],
            "area": size.prod(),
        } | more

    true = [
        entry(image, box, kind, iscrowd=int(crowd))
        for image, each in enumerate(truths)
        for box, kind, crowd in zip(each.boxes, each.classes, each.crowds, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": image} for image in range(len(truths))],
            "categories": [{"id": kind} for kind in range(3)],
            "annotations": [each | {"id": number} for number, each in enumerate(true, 1)],
        }
        truth.createIndex()
        found = [entry(n, row[:4], row[5], score=row[4]) for n, head in enumerate(heads) for row in head]
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    return evaluation.stats[0]


@pytest.mark.parametrize("seed", range(4))
def test_mean_average_precision(seed):
    random = np.random.default_rng(seed)
    corners, classes = random.uniform(10, 60, (15, 6, 2)), random.integers(0, 3, (15, 6, 1))
    boxes = np.concatenate([corners, corners + random.uniform(20, 30, corners.shape)], 2)
    truths = [TrueBoxes(b[:4], c[:4, 0], random.random(4) < 0.1) for b, c in zip(boxes, classes, strict=True)]
    found, classes = np.tile(boxes, (1, 3, 1)), np.tile(classes, (1, 3, 1))  # three vie for each true box
    sides = [np.concatenate([b, random.random(classes.shape), classes], 2) for b in noisy(random, found)]
    judge = judged("detect", truths, *sides, feed=np.zeros((15, 3, 100, 100)), layout="yolo, suppressed")
    assert_figures(judge, lambda heads: coco_precision(truths, heads), *sides)


@pytest.mark.parametrize("count", [1, 7, 100])
def test_a_box_is_suppressed_only_by_a_better_one_that_is_kept(count):
    random = np.random.default_rng(count)
    boxes, classes = corners(random.uniform(20, 40, (80, 4))), random.integers(0, 2, 80)
    clashes, kept = (iou(boxes, boxes) > 0.5) & (classes[:, None] == classes), []
    for box in range(80):
        kept += [] if clashes[box, kept].any() else [box]
    found = without_overlaps(Detections(boxes, -np.arange(80), classes), 0.5, count)
    assert (-found.scores).tolist() == kept[:count]


def test_listed_boxes_are_matched_with_no_area_too_and_only_a_weak_last_one_may_be_lacking():
    task = task_of(TaskSpec(name="detect", origin="", outputs=["boxes", "scores", "labels"], layout="lists"))
    boxes = np.array([[0, 0, 9, 9], [20, 5, 20, 9], [30, 0, 39, 9], [40, 0, 49, 9.0]])
    whole = {"boxes": boxes, "scores": np.array([0.9, 0.8, 0.2, 0.1]), "labels": np.ones(4)}

    def error(*rows):
        kept = {name: values[[*rows]] for name, values in (whole | {"boxes": boxes + 1e-5}).items()}
        before, after = task.paired(whole, kept)
        return np.abs(before["scores"] - after["scores"]).max()

    assert [error(3, 1, 2, 0), error(0, 1, 2), error(0, 1, 3), error(1, 2, 3)] == [0, 0, 0.2, 0.9]


def test_yolos_boxes_end_at_the_pictures_edge():
    task = task_of(TaskSpec(name="detect", origin="", outputs=["y"], layout="yolo, suppressed"))
    batch = Batch({"x": np.zeros((1, 3, 40, 60))}, None, 1)
    (found,) = task.predictions({"y": np.array([[[-3, 5, 70, 50, 0.9, 0]]])}, batch)
    assert found.boxes[0].box == [0, 5, 60, 40]


def test_a_reranker_whose_scores_are_close_but_out_of_order_loses():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(10), 20)
    reference = (10 * groups + random.standard_normal(200))[:, None]
    output = reference + random.standard_normal((200, 1))  # 34 dB
    assert next(judged("rank", None, reference, output, groups).losses()).share > 0.2
    assert next(judged("rank", None, reference, 2 * reference - 5, groups).losses()).share == 0


def test_embeddings_that_keep_their_cosines_but_not_their_neighbours_lose():
    random = np.random.default_rng(0)
    reference, output = noisy(random, np.ones((200, 64)), 0.05)
    cosine, neighbours = judged("embed", None, reference, output).losses()
    assert cosine.share < 0.01 < neighbours.share


def test_the_interval_covers_the_true_change():
    """Nineteen times in twenty, and it is not needlessly wide."""

    def metric(seed, count):
        labels = (random := np.random.default_rng(seed)).integers(0, 2, (count, 3))
        return judged("multi-label", labels, *noisy(random, 2.0 * labels - 1), activation="sigmoid").metric()

    whole = metric(1000, 200_000)
    change, found = whole.value - whole.reference, [metric(seed, 200) for seed in range(200)]
    assert 0.92 <= np.mean([m.low - m.reference <= change <= m.high - m.reference for m in found]) <= 0.995
