"""The parity rules, on outputs made by hand."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import normal

from harness import InputError
from harness.core.options import Options
from harness.evaluate.parity import rules
from harness.evaluate.parity.tally import Tally
from harness.records.model import Signature, Tensor
from harness.tasks.base import Batch
from harness.tasks.padding import real_tokens

pytestmark = pytest.mark.parity


def tally(reference, output, kind, labels=None, mask=None, batch=None):
    outputs = [Tensor(name="y", dtype="float32", shape=list(reference.shape))]
    result = Tally(Signature(inputs=[], outputs=outputs, output_kinds={"y": kind}, timed_shapes={}), True)
    for start in range(0, len(reference), batch or len(reference)):
        rows = slice(start, start + (batch or len(reference)))
        feed = {"x": reference[rows]} | ({} if mask is None else {"attention_mask": mask[rows]})
        own_labels = None if labels is None else labels[rows]
        result.add(Batch(feed, own_labels), {"y": reference[rows]}, {"y": output[rows]})
    return result


def judge(reference, output, kind="values", precision="lower", labels=None, mask=None, batch=None, **options):
    tallies = {1: tally(reference, output, kind, labels, mask, batch)}
    return rules.judge(tallies, precision == "fp32", Options(**options), len(reference))


@given(st.floats(1e-9, 1e3), st.floats(1.1e-4, 9e-4))
def test_a_near_miss_shows_a_tolerance_that_passes(scale, error):
    reference = normal(20, 4, scale=scale).astype(np.float64)
    output = reference + error * np.abs(reference).max()
    (failure,) = judge(reference, output, precision="fp32").failures
    assert judge(reference, output, precision="fp32", atol=re.search(r"--atol (\S+)", failure)[1]).passed


@given(st.floats(1e-9, 1e3), st.sampled_from(["fp32", "lower"]), st.sampled_from([-1, 0, 0.5]))
def test_a_wrong_output_fails_at_any_scale_and_is_offered_no_tolerance(scale, precision, factor):
    reference = normal(20, 4, scale=scale)
    parity = judge(reference, factor * reference, precision=precision)
    assert not parity.passed
    assert "would pass" not in "".join(parity.failures)


@given(st.floats(1e-7, 1e-3))
def test_a_small_channel_of_an_fp32_file_cannot_hide_beside_a_large_one(scale):
    reference = normal(100, 3).astype(np.float64) * [1e3, 1e3, 1e3 * scale]
    assert judge(reference, reference * (1 + 1e-6), precision="fp32").passed
    assert not judge(reference, reference * [1, 1, 1.05], precision="fp32").passed


def test_an_fp32_file_meets_the_rule_for_its_kind_too():
    reference = np.tile([[10.0, 10.0 - 1e-5]], (200, 1))
    parity = judge(reference, reference[:, ::-1], "logits", "fp32", np.zeros(200, int))
    assert "accuracy falls from 100.00% to 0.00%" in parity.failures[0]


def with_a_rare_class(rare, lost):
    """Logits for 20,000 samples, of which a variant loses some of the few in class 2."""
    labels = np.where(np.arange(20_000) < rare, 2, np.arange(20_000) % 2)
    reference = 10 + 2 * np.eye(3)[labels]
    output = reference.copy()
    output[:lost] = [12, 10, 10]
    return reference, output, labels


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("rare", "lost", "passed"), [(20, 20, False), (150, 45, False), (150, 17, True), (3, 1, True)]
)
def test_a_class_fails_a_file_once_its_recall_surely_falls_by_ten_points(rare, lost, passed, labelled):
    reference, output, labels = with_a_rare_class(rare, lost)
    labels = labels if labelled else None
    parity = judge(reference, output, "logits", labels=labels)
    assert parity.passed is passed
    assert passed or "the recall of class 2 falls from 100%" in parity.failures[0]
    assert (parity.class_changes[0].index, parity.class_changes[0].recall) == (2, (rare - lost) / rare)
    assert judge(reference, output, "logits", labels=labels, max_class_drop=100).passed


@given(st.integers(1, 50), st.sampled_from(["logits", "embeddings", "values"]))
def test_figures_do_not_depend_on_how_the_split_is_batched(batch, kind):
    reference = normal(50, 6)
    output, labels = reference + normal(50, 6, seed=1, scale=0.2), reference.argmax(1)
    whole, parts = (judge(reference, output, kind, labels=labels, batch=size) for size in (None, batch))
    assert (parts.passed, parts.accuracy, parts.failures) == (whole.passed, whole.accuracy, whole.failures)
    assert parts.sqnr_db == pytest.approx(whole.sqnr_db)


def test_another_shape_fails_even_where_it_would_broadcast():
    assert "shape" in judge(np.ones((4, 3)), np.ones((4, 1)), precision="fp32").failures[0]


def test_values_need_be_finite_only_where_the_reference_is():
    reference = np.array([[1, -np.inf], [np.nan, 2]])
    assert judge(reference, reference, precision="fp32").passed
    assert not judge(reference, np.array([[np.nan, -np.inf], [0, 2]]), precision="fp32").passed
    assert not judge(reference, np.array([[1, 0], [0, 2]]), precision="fp32").passed


def test_a_mask_value_does_not_hide_an_error_beside_it():
    assert not judge(np.array([[1.0, -1e9]]), np.array([[2.0, -1e9]]), precision="fp32").passed


@pytest.mark.parametrize(("flips", "passed"), [(2, True), (3, False)])
def test_accuracy_may_fall_by_one_percent(flips, passed):
    reference = np.tile([[10.0, 9.9]], (200, 1))
    output = reference.copy()
    output[:flips, 1] = 10.1
    parity = judge(reference, output, "logits", labels=np.zeros(200, int))
    assert (parity.passed, parity.accuracy, parity.undecided) == (passed, 1 - flips / 200, True)
    assert parity.accuracy_change_low < -flips / 200 < parity.accuracy_change_high


@pytest.mark.parametrize(("lead", "passed"), [(0.5, True), (1.0, False)])
def test_without_labels_only_clear_samples_must_agree(lead, passed):
    reference = np.array([[30.0, 0]] * 10 + [[30 + lead, 30]])
    output = reference.copy()
    output[-1, 0] = 29.9
    assert judge(reference, output, "logits").passed is passed


def test_logits_may_be_per_token_or_per_pixel():
    for reference, axis in ((normal(4, 7, 3), 2), (normal(4, 3, 5, 5), 1)):
        labels = reference.argmax(axis)
        labels[0] = -100
        assert judge(reference, reference, "logits", labels=labels).accuracy == 1


def test_one_bad_embedding_fails():
    reference = normal(500, 8)
    output = reference.copy()
    output[3, :4] *= -1
    parity = judge(reference, output, "embeddings")
    assert parity.mean_cosine > 0.99
    assert not parity.passed


def test_a_small_channel_is_held_to_its_own_variance():
    reference = normal(100, 3) * [100, 100, 0.1]
    parity = judge(reference, reference + normal(100, 3, seed=1, scale=0.1))
    assert parity.sqnr_db > 40
    assert "channel 2" in parity.failures[0]


def test_padded_positions_are_not_judged():
    reference, mask = normal(3, 5, 8), np.array([[1, 1, 1, 0, 0]] * 3)
    assert judge(reference, reference * mask[..., None], "embeddings", mask=mask).passed


def test_a_users_metric_takes_the_place_of_accuracy():
    reference = normal(50, 3) + 5
    assert judge(reference, reference * 0.995, metric=lambda outputs, _: outputs.mean()).passed
    assert (
        "metric falls"
        in judge(reference, reference * 0.97, metric=lambda outputs, _: outputs.mean()).failures[0]
    )


def test_a_reference_that_guesses_gets_no_verdict():
    reference = normal(300, 4)
    rules.refuse_guessing(tally(reference, reference, "logits", reference.argmax(1)))
    with pytest.raises(InputError, match=r"near chance.*weights.*scaling.*class order"):
        rules.refuse_guessing(tally(reference, reference, "logits", np.arange(300) % 4))


def test_a_classifier_of_a_rare_class_is_judged_by_class():
    labels = (np.arange(4000) < 40).astype(int)
    right_on_nine_in_ten = np.eye(2)[np.where(np.arange(4000) % 10, labels, 1 - labels)]
    rules.refuse_guessing(tally(right_on_nine_in_ten, right_on_nine_in_ten, "logits", labels))
    never_names_it = np.eye(2)[0 * labels]
    with pytest.raises(InputError, match="near chance"):
        rules.refuse_guessing(tally(never_names_it, never_names_it, "logits", labels))


@pytest.mark.parametrize(("real", "padded"), [(1, 0), (0.0, -1e9)])
@pytest.mark.parametrize("lengths", [(6, 3), (2, 1), (6, 6), (1,)])
def test_a_real_token_is_judged_whatever_the_masks_convention(real, padded, lengths):
    mask = np.where(np.arange(6) < np.array(lengths)[:, None], real, padded)
    np.testing.assert_array_equal(real_tokens({"attention_mask": mask}), mask == real)
