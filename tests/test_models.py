"""Users' models, in every form and with the habits that break exporters."""

import dataclasses
import logging
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support import QUICK, Net, cli, mlp, normal, run_onnx, snapshot
from torch import nn

import harness
from harness import InputError
from harness.core.errors import describe
from harness.inputs.sources.facts import Facts, InputSpec
from harness.records.manifest import Manifest
from harness.records.variants import Kernels
from harness.runtimes.torch import jit


def statuses(result):
    return {variant.name: variant.status for variant in result.variants}


NET_PY = """
from models.blocks import block
from torch import nn

def build():
    print("building")
    return nn.Sequential(block(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
"""
BLOCKS_PY = "from torch import nn\ndef block():\n    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())\n"


def test_a_users_file_with_its_own_models_package_and_an_image_folder(tmp_path):
    project = tmp_path / "project"
    (project / "models").mkdir(parents=True)
    (project / "net.py").write_text(NET_PY)
    (project / "models/blocks.py").write_text(BLOCKS_PY)
    weights = {"0.0.weight": torch.eye(4, 3)[..., None, None].repeat(1, 1, 3, 3), "0.0.bias": torch.zeros(4)}
    torch.save(weights | {"3.weight": torch.eye(2, 4), "3.bias": torch.zeros(2)}, project / "best.pt")
    for index in range(60):
        (folder := project / "images" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new(
            "RGB", (9, 9), (200 + index // 2, 9, 0) if index % 2 == 0 else (9, 200 + index // 2, 0)
        ).save(folder / f"{index}.png")
    before = sorted(project.rglob("*"))
    options = ["--weights", "project/best.pt", "--data", "project/images", "--input-shape", "3,16,16"]
    done = cli("export", "project/net.py:build", *options, "--normalize", "imagenet", "--free-size", "--json")
    assert done.returncode == 0, done.stderr
    manifest = Manifest.model_validate_json(done.stdout)
    assert {variant.reason for variant in manifest.variants} == {None}
    assert manifest.data.preprocessing["mean"] == [0.485, 0.456, 0.406]
    assert run_onnx("exports/net-build/model.int8-qdq.onnx", normal(5, 3, 20, 11))[0].shape == (5, 2)
    assert str(tmp_path).encode() not in Path("exports/net-build/model.fp32.onnx").read_bytes()
    assert sorted(project.rglob("*")) == before
    (guess,) = harness.predict(
        "project/net.py:build", "project/images/b/1.png", variant="ort-int8-qdq"
    ).predictions
    assert (guess.label, sum(guess.probabilities)) == ("b", pytest.approx(1))
    (project / "models/blocks.py").write_text(BLOCKS_PY.replace("ReLU()", "LeakyReLU()"))
    assert (
        harness.export("project/net.py:build", variants="torchscript").hashes.source != manifest.hashes.source
    )
    assert not list(Path("exports/net-build").glob("*.onnx"))


@dataclasses.dataclass
class Answer:
    scores: torch.Tensor
    parts: tuple


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.drop = nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)

    def forward(self, ids, *, mask, shift=None):
        pooled = self.drop(self.norm((self.table(ids) * mask[..., None]).sum(1) + shift))
        return Answer(pooled, (pooled.sum(1), -pooled))


def test_a_live_module_in_training_mode_with_named_inputs_and_outputs():
    model = Mixed().train()
    state = {key: value.clone() for key, value in model.state_dict().items()}
    data = {"ids": np.arange(120).reshape(20, 6) % 5, "mask": normal(20, 6) > 0, "shift": normal(20, 4)}
    manifest = harness.export(model, data=data, variants="ort-fp32,torchscript")
    assert {variant.reason for variant in manifest.variants} == {None}
    assert model.training
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    graph = onnx.load("exports/Mixed/model.fp32.onnx").graph
    assert [(v.name, v.type.tensor_type.elem_type) for v in graph.input] == [
        ("ids", 7),
        ("mask", 9),
        ("shift", 1),
    ]
    assert [value.name for value in graph.output] == ["scores", "parts_0", "parts_1"]
    longer = {"ids": np.ones((1, 9), np.int64), "mask": np.ones((1, 9), bool), "shift": normal(1, 4)}
    expected = model.eval()(**{name: torch.from_numpy(array) for name, array in longer.items()})
    np.testing.assert_allclose(
        run_onnx("exports/Mixed/model.fp32.onnx", longer)[0], expected.scores.detach(), atol=1e-5
    )


class Branching(nn.Module):
    def forward(self, x):
        if x.max() > 50:
            return x - 1
        return x * 2


def test_a_branch_on_the_data_is_never_baked_in():
    manifest = harness.export(Branching(), data=normal(20, 3), variants="ort-fp32,torchscript")
    assert {variant.reason for variant in manifest.variants} == {None}
    rare = np.full((2, 3), 60, np.float32)  # no sample takes this branch
    assert (run_onnx("exports/Branching/model.fp32.onnx", rare)[0] == 59).all()
    assert (jit.load("exports/Branching/model.torchscript.pt")(torch.from_numpy(rare)) == 59).all()


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())])
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        if x.shape[1] != 3:
            raise ValueError("it takes three channels")
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((2, 3)).to(self.head.weight.dtype).to(next(self.parameters()).dtype))


def test_a_model_that_pytorchs_quantizer_cannot_trace_is_quantized_in_parts():
    manifest = harness.export(Untraceable(), data=normal(99, 3, 6, 6), variants="torch-int8", min_sqnr=-20)
    variant = manifest.variants[-1]
    assert (variant.status, variant.recipe["mode"]) == ("ok", "graph, in 2 parts")
    assert variant.kernels == Kernels(integer={"quantized ConvReLU2d": 1, "quantized Linear": 1})
    assert variant.parity.sqnr_db > 25


class EverydayHabits(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, (3, 5), padding="same"), nn.Linear(144, 4)

    def forward(self, x):
        return self.head(self.conv(x).reshape(len(x), -1))


def test_len_of_a_batch_and_same_padding_work_in_every_variant():
    manifest = harness.export(EverydayHabits(), data=normal(99, 3, 6, 6), output_kind="embeddings")
    assert {variant.reason for variant in manifest.variants} == {None}
    assert manifest.signature.fixed_batch is None


def test_a_torchscript_error_gives_its_cause():
    with pytest.raises(RuntimeError) as caught:
        jit.trace(lambda x: x.reshape(2, 3), torch.zeros(6))(torch.zeros(7))
    assert describe(caught.value) == "RuntimeError: shape '[2, 3]' is invalid for input of size 7"


class Unquantizable(nn.Module):
    def forward(self, x):
        return x * len(x.shape[1:]) if x.shape[1] else x


def test_an_int8_variant_that_failed_is_tried_again_only_when_named(caplog):
    def attempts(**options):
        caplog.clear()
        manifest = harness.export(Unquantizable(), data=normal(20, 3), **options)
        assert statuses(manifest)["torch-int8"] == "failed"
        return caplog.text.count("Making model.torch-int8.pt")

    caplog.set_level(logging.INFO, "harness")
    assert [attempts(variants="torch-int8"), attempts(), attempts(variants="torch-int8")] == [1, 0, 1]


class FixedBatch(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(4, 6))


def test_a_model_that_fixes_its_batch_size_is_timed_at_that_size_alone():
    results = harness.compare(FixedBatch(6, 2), data=normal(35, 2, 3), variants="ort-fp32", **QUICK)
    assert statuses(results) == {"torch-eager": "ok", "ort-fp32": "ok"}
    assert {timing.batch for timing in results.timings} == {4}
    assert "fixes its batch size at 4" in results.report.read_text()


@pytest.mark.parametrize("form", ["net.pt2", "net.pt"])
def test_saved_programs_export(form):
    model, example = nn.Sequential(nn.Linear(3, 2)).eval(), (torch.ones(2, 3),)
    if form == "net.pt2":
        torch.export.save(
            torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim("n")},)), form
        )
    else:
        jit.save(jit.trace(model, example), form)
    manifest = harness.export(form, input_shape="3")
    assert [name for name, status in statuses(manifest).items() if status == "ok"] == [
        "torch-eager",
        "torchscript",
        "ort-fp32",
    ]
    assert manifest.inspection.parameters == 8
    np.testing.assert_allclose(
        run_onnx("exports/net/model.fp32.onnx", np.ones((5, 3), "f"))[0][:2],
        model(*example).detach(),
        atol=1e-6,
    )


def test_without_data_int8_is_timed_but_neither_recommended_nor_kept():
    results = harness.compare(mlp().save("net.onnx"), batch=1, **QUICK)
    assert [
        statuses(results)[name] for name in ("torch-eager", "ort-fp32", "ort-int8-qdq", "ort-int8-dynamic")
    ] == [
        "skipped",
        "ok",
        "unchecked",
        "unchecked",
    ]
    assert "ort-int8-dynamic" in {timing.variant for timing in results.timings}
    assert [choice.variant for choice in results.recommendations] == ["ort-fp32"]
    assert sorted(snapshot("exports/net")) == ["manifest.json", "model.fp32.onnx"]


def test_a_side_file_is_counted_copied_and_missed():
    path = mlp().save("in/net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    fp32 = harness.export(path, variants="ort-fp32").variants[0]
    assert fp32.side_files == ["model.fp32.onnx.data"]
    assert fp32.size_bytes == sum(file.stat().st_size for file in Path("exports/net").glob("model.fp32*"))
    Path("in/weights.bin").unlink()
    assert run_onnx("exports/net/model.fp32.onnx", normal(2, 16))[0].shape == (2, 4)
    with pytest.raises(InputError, match=r"weights\.bin, which is missing"):
        harness.export(path)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_side_file_may_be_a_link(link):
    path = mlp().save("in/net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    link(Path("in/weights.bin"), Path("in/weights.bin").rename("in/blob").absolute())
    manifest = harness.export(path, data=normal(99, 16), variants="ort-int8-qdq")
    assert set(statuses(manifest).values()) == {"ok"}


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (onnx.defs.onnx_opset_version(), onnx.IR_VERSION)])
def test_old_and_new_onnx_versions_are_converted(opset, ir_version):
    model = Net(16, opset=opset).linear(16, 4).model()
    model.ir_version = ir_version
    onnx.save(model, "net.onnx")
    assert set(
        statuses(harness.export("net.onnx", data=normal(99, 16), variants="ort-int8-qdq")).values()
    ) == {"ok"}


def test_an_opset_that_cannot_be_converted_names_both_versions():
    model = mlp().model()
    model.opset_import[0].version = 99
    onnx.save(model, "net.onnx")
    with pytest.raises(InputError, match=r"opset 99, and cannot be converted to opset \d+ for onnxruntime"):
        harness.export("net.onnx")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (mlp().model().SerializeToString()[:900], "cut off"),
    ],
)
@pytest.mark.parametrize("name", ["net.onnx", "net.pt"])
def test_a_broken_model_file_is_named_with_its_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        harness.compare(name)


@pytest.mark.parametrize(("head", "kind"), [("LMHeadModel", "logits"), ("ForSequenceClassification", None)])
def test_one_label_means_a_score_only_for_a_classifier(head, kind):
    transformers = pytest.importorskip("transformers")
    from harness.inputs.sources.hub_facts import add_facts

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9, num_labels=1)
    add_facts(facts := Facts([InputSpec("input_ids")]), getattr(transformers, f"GPT2{head}")(config))
    assert facts.output_kinds.get("logits") == kind


def test_large_outputs_are_checked_a_few_samples_at_a_time():
    def peak(count):
        tracemalloc.start()
        harness.export("wide.onnx", test_data=normal(count, 2), variants="ort-fp32", name=str(count))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    Net(2).add("Tile", np.array([1, 2**17])).save("wide.onnx")
    assert peak(160) < 1.5 * peak(16)


def test_an_onnx_file_with_sparse_and_hard_linked_weights_exports_whole():
    model = Net(16).linear(16, 4).add("Add", "shift").model()
    values, places = onnx.numpy_helper.from_array(np.float32([5, 7]), "shift"), np.array([1, 3])
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(places), [4])
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, "net.onnx", save_as_external_data=True, location="weights", size_threshold=64)
    Path("backup").hardlink_to("weights")
    manifest, rows = harness.export("net.onnx", data=normal(99, 16)), normal(3, 16)
    assert {variant.status for variant in manifest.variants if variant.name.startswith("ort")} == {"ok"}
    np.testing.assert_array_equal(
        run_onnx("exports/net/model.fp32.onnx", rows)[0], run_onnx("net.onnx", rows)[0]
    )
