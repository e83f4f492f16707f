"""The parity rules, on outputs made by hand."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import normal

from harness import InputError
from harness.options import Options
from harness.parity import rules
from harness.parity.tally import Tally
from harness.records.model import Signature, Tensor

pytestmark = pytest.mark.parity


def tally(reference, output, kind, labels=None, mask=None, batch=None):
    outputs = [Tensor(name="y", dtype="float32", shape=list(reference.shape))]
    result = Tally(Signature(inputs=[], outputs=outputs, output_kinds={"y": kind}, timed_shapes={}), True)
    for start in range(0, len(reference), batch or len(reference)):
        rows = slice(start, start + (batch or len(reference)))
        feed = {"x": reference[rows]} | ({} if mask is None else {"attention_mask": mask[rows]})
        result.add(
            feed, {"y": reference[rows]}, {"y": output[rows]}, None if labels is None else labels[rows]
        )
    return result


def judge(reference, output, kind="values", precision="lower", labels=None, mask=None, batch=None, **options):
    tallies = {1: tally(reference, output, kind, labels, mask, batch)}
    return rules.judge(tallies, precision, Options(**options), len(reference))


@given(st.floats(1e-3, 1e3), st.floats(2e-4, 1))
def test_the_tolerance_that_a_failure_shows_passes(scale, error):
    reference = normal(20, 4, scale=scale).astype(np.float64)
    output = reference + error * (1 + np.abs(reference).max())
    failed = judge(reference, output, precision="fp32")
    assert not failed.passed
    assert judge(
        reference, output, precision="fp32", atol=re.search(r"--atol (\S+)", failed.failures[0])[1]
    ).passed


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
