"""Models whose Python code reads sizes or values. Their files run here on inputs that no sample is like."""

import inspect
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import QUICK, normal, run_onnx
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import harness
from harness.runtimes.torch import jit

pytestmark = pytest.mark.parity

FLOAT_FILES = "ort-fp32,torchscript"
REFUSAL = "this file holds only for"


def ids(count, length):
    return np.random.default_rng(length).integers(1, 30, (count, length))


def mask(count, length, side):
    real = np.arange(length) < np.linspace(length - 1, length // 3, count)[:, None]
    return {"none": np.ones_like(real), "right": real, "left": real[:, ::-1]}[side].astype(np.int64)


def line_of(model, text):
    lines, first = inspect.getsourcelines(type(model))
    return f"test_capture.py, line {first + next(i for i, line in enumerate(lines) if text in line)}"


def export(model, data, variants=FLOAT_FILES, **options):
    """The variants that have a file."""
    manifest = harness.export(model.eval(), data=data, variants=variants, name="net", **options)
    return manifest.variants[1:]


def run(variant, feed):
    path = Path("exports/net", variant.file)
    if path.suffix == ".onnx":
        return run_onnx(path, feed)[0]
    with torch.no_grad():
        return jit.load(path)(*map(torch.from_numpy, feed.values())).numpy()


def assert_right(model, variants, **feed):
    with torch.no_grad():
        expected = model(*map(torch.from_numpy, feed.values())).numpy()
    for variant in variants:
        assert variant.status == "ok", (variant.name, variant.reason)
        error = np.linalg.norm(run(variant, feed) - expected) / np.linalg.norm(expected)
        assert error < (1e-5 if variant.precision == "fp32" else 0.15), variant.name


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = nn.Embedding(30, 16), nn.Linear(16, 4)


class TreatsSomeLengthsApart(Tokens):
    def forward(self, ids):
        states = self.table(ids)
        if ids.size(1) // 7 == 30:  # at lengths from 210 to 216
            states = -states[:, ::2]
        return self.head(states)


def test_both_sides_of_a_far_branch_on_a_size_are_kept_in_every_file():
    model, options = TreatsSomeLengthsApart(), {"output_kind": "embeddings"}
    harness.tune(model, data=ids(99, 12), name="net", batch=4, threads=1, seconds=2, **options)
    variants = [variant for variant in export(model, ids(99, 12), None, **options) if variant.file]
    assert {"torchscript", "torch-int8", "ort-int8-static", "ort-tuned"} < {v.name for v in variants}
    assert {(v.size_range.condition, v.size_range.branches) for v in variants} == {("True", 2)}
    for length in (1, 209, 210, 216, 777):
        assert_right(model, variants, ids=ids(3, length))


class LoopsOverTime(Tokens):
    def forward(self, ids, *rest):  # such a signature cannot be scripted
        total = 0
        for step in range(ids.size(1)):
            total = 0.5 * total + self.table(ids[:, step])
        return self.head(total)


def test_a_file_that_holds_for_some_sizes_states_them_and_refuses_the_others():
    model = LoopsOverTime().eval()
    options = {"variants": f"{FLOAT_FILES},ort-int8-qdq", "output_kind": "embeddings", "batch": 1}
    results = harness.compare(model, data=ids(99, 6), name="net", **options, **QUICK)
    assert_right(model, results.variants[1:], ids=ids(5, 6))
    for variant in results.variants[1:]:
        assert variant.size_range.condition == "sequence == 6"
        for length in (5, 7):
            with pytest.raises(Exception, match=f"{REFUSAL} sequence == 6"):
                run(variant, {"ids": ids(2, length)})
    assert f"is sequence == 6 ({line_of(model, 'range(')})" in results.report.read_text().replace("\\", "")


class KeepsItsAnchors(nn.Module):
    """As YOLO's head does."""

    shape = None

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 1)

    def forward(self, x):
        if self.shape != x.shape:
            self.anchors, self.shape = torch.arange(x.shape[2]) + 0.5, x.shape
        return x if self.training else self.conv(x) + self.anchors


def test_a_cache_for_the_last_shape_does_not_limit_the_range():
    model = KeepsItsAnchors()
    manifest = harness.export(model, data=normal(40, 2, 6), variants=FLOAT_FILES, name="net")
    assert_right(model.eval(), manifest.variants[1:], x=normal(7, 2, 6))


def test_a_saved_program_keeps_the_range_that_it_was_proven_for():
    model = nn.Sequential(nn.Embedding(30, 4)).eval()
    free = {0: torch.export.Dim("n"), 1: torch.export.Dim("length", max=20)}
    torch.export.save(torch.export.export(model, (torch.tensor(ids(2, 8)),), dynamic_shapes=(free,)), "a.pt2")
    fp32 = harness.export("a.pt2", data=ids(40, 8), variants="ort-fp32", name="net").variants[1]
    assert_right(model, [fp32], input=ids(3, 20))
    with pytest.raises(Exception, match=f"{REFUSAL} .* <= 20"):
        run(fp32, {"input": ids(3, 21)})


class ReadsItsMask(Tokens):
    def __init__(self, is_full):
        super().__init__()
        self.is_full = is_full

    def forward(self, ids, mask):
        states = self.table(ids)
        return self.head(states.mean(1) if self.is_full(mask) else (states * mask[..., None]).sum(1))


READS = {
    "equal": lambda mask: torch.equal(mask, torch.ones_like(mask)),
    "allclose": lambda mask: mask.float().allclose(torch.ones(1)),
    "item": lambda mask: mask.min().item() == 1,
    "tolist": lambda mask: 0 not in mask.flatten().tolist(),
    "numpy": lambda mask: mask.numpy().all(),
    "contains": lambda mask: 0 not in mask,
    "data": lambda mask: bool(mask.data.all()),
    "count": lambda mask: bool(len((mask == 0).nonzero()) == 0),
    "shape of a selection": lambda mask: not mask[mask == 0].shape[0],
    "loop over a selection": lambda mask: not list(mask[mask == 0]),
    "where": lambda mask: not len(torch.where(mask == 0)[0]),
    "unique": lambda mask: bool(mask.unique().numel() == 1),
    "float": lambda mask: math.isclose(mask.float().mean(), 1),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_way_of_reading_a_tensor_is_seen_in_a_trace(read):
    from harness.runtimes.torch.capture.tracing import SteeredByData, ready_to_trace
    from harness.runtimes.torch.loading.network import Network

    feed = {"ids": ids(2, 5), "mask": mask(2, 5, "none")}
    padded = torch.from_numpy(ids(2, 5)), torch.from_numpy(mask(2, 5, "right"))
    try:
        with ready_to_trace(Network(ReadsItsMask(read), list(feed), []), feed) as flat:
            traced = flat.trace(feed)
    except SteeredByData as error:
        assert f"test_capture.py, line {read.__code__.co_firstlineno}" in str(error)
    else:
        pytest.fail(f"it was traced, and gives {traced(*padded)}")


class Selects(nn.Module):
    """As torchvision's detectors do: one way for many rows, unless it is traced, and another for none."""

    def __init__(self, step_for_many):
        super().__init__()
        self.step_for_many = step_for_many

    def forward(self, x):
        chosen = x[x > -4]
        if chosen.numel() > 50:
            x = self.step_for_many(x)
        return x + chosen.mean() if chosen.shape[0] > 0 else -x


def test_a_test_of_a_selections_size_is_traced_only_where_it_cannot_give_a_wrong_answer():
    model = Selects(lambda x: x)
    for variant in (variants := export(model, normal(40, 6))):
        assert "has to select something" in variant.size_range.describe()
        with pytest.raises(Exception, match=REFUSAL):
            run(variant, {"x": np.full((3, 6), -9, np.float32)})
    assert_right(model, variants, x=normal(30, 6))
    for variant in export(Selects(lambda x: 2 * x), normal(40, 6)):
        assert (variant.status, "depends on the data" in variant.reason) == ("failed", True)


def test_a_branch_on_values_that_cannot_be_kept_fails_with_its_line():
    data = {"ids": ids(40, 9), "mask": mask(40, 9, "none")}
    for variant in export(ReadsItsMask(READS["numpy"]), data):
        assert (variant.status, variant.file) == ("failed", None)
        assert f"test_capture.py, line {READS['numpy'].__code__.co_firstlineno}" in variant.reason


class SkipsAFullMask(Tokens):
    def forward(self, ids, mask):
        states = self.table(ids)
        if torch.equal(mask, torch.ones_like(mask)):
            return self.head(states.amax(1))
        return self.head((states * mask.unsqueeze(2)).sum(1))


SCRIPT = """
import harness, torch

class SkipsSilence(torch.nn.Module):
    def forward(self, x):
        if torch.allclose(x, torch.zeros_like(x), atol=0.01):
            return x + 7
        return x * 2

assert not harness.export(SkipsSilence(), data=torch.randn(20, 3), variants="ort-fp32", name="net").failures
"""


def test_a_module_that_a_script_defines_keeps_its_branches_too():
    Path("script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], check=True)
    for value, expected in ((0.009, 7.009), (0.011, 0.022), (np.inf, np.inf)):
        found = run_onnx("exports/net/model.fp32.onnx", np.full((1, 3), value, "f"))[0]
        np.testing.assert_allclose(found, expected, rtol=1e-6)


class Encoder(Tokens):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), 2)

    def forward(self, ids, mask):
        return self.head(self.encoder(self.table(ids), src_key_padding_mask=mask == 0))


class MasksQueriesToo(Tokens):
    def forward(self, ids, mask):
        states, allowed = self.table(ids)[:, None], (mask[:, None, None] * mask[:, None, :, None]).bool()
        return functional.scaled_dot_product_attention(states, states, states, allowed)


@pytest.mark.parametrize(
    ("kind", "side"), [(SkipsAFullMask, "none"), (Encoder, "right"), (MasksQueriesToo, "right")]
)
def test_files_are_right_on_padding_that_the_data_does_not_have(kind, side):
    variants = export(model := kind(), {"ids": ids(40, 9), "mask": mask(40, 9, side)})
    for other in ("none", "left", "right"):
        assert_right(model, variants, ids=ids(4, 23), mask=mask(4, 23, other))


class Packed(Tokens):
    def __init__(self):
        super().__init__()
        self.first = nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True)
        self.second = nn.GRU(16, 16, batch_first=True)

    def forward(self, ids, lengths):
        packed = rnn.pack_padded_sequence(self.table(ids), lengths, batch_first=True, enforce_sorted=False)
        return self.second(rnn.pad_packed_sequence(self.first(packed)[0], batch_first=True)[0])[0]


def test_recurrent_layers_take_any_length_packed_or_not_and_declare_it_free():
    variants = export(model := Packed(), {"ids": ids(40, 9), "lengths": mask(40, 9, "right").sum(1)})
    assert_right(model, variants, ids=ids(3, 31), lengths=np.array([4, 29, 1]))
    declared = onnx.load("exports/net/model.fp32.onnx").graph.output[0].type.tensor_type.shape.dim
    assert [size.dim_value for size in declared] == [0, 0, 16]


def test_adaptive_pools_are_right_at_sizes_that_their_cells_do_not_divide():
    layers = nn.Conv2d(3, 4, 3, 2), nn.AdaptiveMaxPool2d((7, None)), nn.AdaptiveAvgPool2d(3), nn.Flatten()
    variants = export(model := nn.Sequential(*layers), normal(40, 3, 43, 43), free_size=True)
    for height, width in ((3, 4), (20, 67), (128, 32)):
        assert_right(model, variants, input=normal(2, 3, height, width))


class DiffersWhenTraced(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 6), nn.Linear(6, 2)

    def forward(self, x):
        x = self.first(x).tanh()
        x = x * (1.5 if torch.jit.is_tracing() or torch.compiler.is_exporting() else 1.25)
        return self.last(x.sin())


def test_a_mismatch_is_located_at_its_line_and_no_tolerance_is_offered():
    for variant in export(model := DiffersWhenTraced(), normal(40, 4)):
        assert variant.status == "rejected"
        assert variant.reason.endswith(f"the first layer that differs is mul, at {line_of(model, '1.25')}")
        assert "would pass" not in variant.reason


def test_a_model_prepared_for_quantization_aware_training_is_told_a_way_that_works():
    quantization = torch.ao.quantization
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 2), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    quantization.prepare_qat(model, inplace=True)(torch.from_numpy(normal(99, 4)))
    (refused,) = export(model, normal(99, 4), "ort-fp32")
    assert "model.apply(torch.ao.quantization.disable_fake_quant)" in refused.reason
    model.apply(quantization.disable_fake_quant)
    assert_right(model, export(model, normal(99, 4), "ort-fp32,ort-int8-qdq"), input=normal(7, 4))
