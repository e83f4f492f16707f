"""Seeded small PyTorch models with the habits that trip exporters, and a check of their files.

Each model is Python source, as a user's is. `wrong_files` uses plain onnxruntime and PyTorch, and none of
the harness's own code.
"""

import importlib.util
import json
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch

import harness
from harness.evaluate.timing.stats import Ratio
from harness.optimize.search.confirmation import Confirmation
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.pair_timer import Contest
from harness.runtimes.torch import jit

HEADER = """\
import math

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed({seed})
{layers}
        for layer in self.modules():  # as after training: signals keep their size, and norms have statistics
            if isinstance(layer, nn.Conv1d | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.running_mean.normal_(0, 0.3)
                layer.running_var.uniform_(0.5, 2)

    def forward(self, {inputs}):
{body}
"""
ACTIVATIONS = ["F.relu", "F.relu", "F.relu6", "F.silu", "F.gelu", "F.hardswish", "torch.tanh", "F.leaky_relu"]
VOCABULARY, SAMPLES = 40, 240
FP32_ERROR, INT8_DB = 2e-4, 10


@dataclass
class Model:
    seed: int
    kind: str = ""
    inputs: list = field(default_factory=lambda: ["x"])
    shape: tuple = ()  # of one sample
    free: tuple = ()  # the places in that shape which may vary
    options: dict = field(default_factory=dict)
    branches_on_values: bool = False
    layers: list = field(default_factory=list)
    body: list = field(default_factory=list)

    def __post_init__(self):
        self.random = random.Random(self.seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, share):
        return self.random.random() < share

    def layer(self, text):
        self.layers.append(f"self.layer{len(self.layers)} = nn.{text}")
        return f"self.layer{len(self.layers) - 1}"

    def add(self, *lines):
        self.body += lines

    @property
    def source(self):
        layers, body = ("\n".join(" " * 8 + line for line in lines) for lines in (self.layers, self.body))
        return HEADER.format(seed=self.seed, layers=layers, inputs=", ".join(self.inputs), body=body)

    def build(self, folder):
        path = Path(folder, f"net{self.seed}.py")
        path.write_text(self.source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return path, module.Net().eval()

    def feed(self, draw, count, shape, padding="right", factor=1):
        if self.kind != "tokens":
            feed = {"x": factor * draw.standard_normal((count, *shape), np.float32)}
        else:
            feed = {"x": draw.integers(1, VOCABULARY, (count, *shape))}
        if len(self.inputs) > 1 or "x != 0" in self.source:
            lengths = draw.integers((shape[0] + 2) // 3, shape[0] + 1, count)
            lengths = np.full(count, shape[0]) if padding == "none" else lengths
            real = np.arange(shape[0]) < lengths[:, None]
            real = real[:, ::-1] if padding == "left" and "lengths" not in self.inputs else real
            feed["x"] = feed["x"] * (real if self.kind == "tokens" else 1)
            known = {"mask": real.astype(np.int64), "padding": ~real, "lengths": lengths}
            feed |= {name: known[name] for name in self.inputs[1:]}
        return feed

    def data(self):
        padding = self.random.choice(["right", "right", "left", "none"])
        return self.feed(np.random.default_rng(self.seed), SAMPLES, self.shape, padding)


def _convolution(model, channels):
    outputs, size = model.pick(3, 4, 6, 8, 12, 16, 24), model.pick(1, 2, 3, 3, 3, 5, (1, 3), (3, 2))
    groups = model.pick(1, 1, *[g for g in (2, 3, 4) if channels % g == outputs % g == 0])
    stride, dilation = model.pick(1, 1, 1, 2, 2, 3, (1, 2)), model.pick(1, 1, 1, 2)
    padding = model.pick(0, 1, 1, 2, (0, 1), *["'same'"] * 2 * (stride == 1))
    mode = model.pick(*["zeros"] * 6, "reflect", "replicate", "circular")
    settings = f"{stride}, {padding}, {dilation}, {groups}, {model.maybe(0.7)}, '{mode}'"
    model.add(f"x = {model.layer(f'Conv2d({channels}, {outputs}, {size}, {settings})')}(x)")
    if model.maybe(0.5):
        norm = model.pick(*[f"BatchNorm2d({outputs})"] * 4, f"GroupNorm(1, {outputs})")
        model.add(f"x = {model.layer(norm)}(x)")
    model.add(f"x = {model.pick(*ACTIVATIONS)}(x)")
    return outputs


def _pool(model, channels):
    size = model.pick(2, 2, 3)
    window = f"{size}, {model.pick(1, 2, size)}, {model.pick(0, 0, 1)}, ceil_mode={model.maybe(0.4)}"
    pool = model.pick(f"MaxPool2d({window})", f"AvgPool2d({window}, count_include_pad={model.maybe(0.7)})")
    model.add(f"x = {model.layer(pool)}(x)")
    return channels


def _separable(model, channels):
    wide = model.pick(6, 12, 20, 24)
    for text in (
        f"{channels}, {wide}, 1",
        f"{wide}, {wide}, {model.pick(3, 5)}, {model.pick(1, 2)}, 1, groups={wide}",
        f"{wide}, {channels}, 1",
    ):
        model.add(f"x = F.relu({model.layer(f'Conv2d({text})')}(x))")
    return channels


def _joined(model, channels):
    same = model.layer(f"Conv2d({channels}, {channels}, 3, padding=1)")
    way = model.pick("add", "gate", "cat")
    if way == "gate":
        model.add(
            f"x = x * {model.pick('torch.sigmoid', 'F.hardsigmoid')}({same}(x.mean((2, 3), keepdim=True)))"
        )
    else:
        model.add(
            f"x = F.relu(x + {same}(x))" if way == "add" else f"x = torch.cat([x, F.relu({same}(x))], 1)"
        )
    return channels * (2 if way == "cat" else 1)


def _enlarged(model, channels):
    groups = model.pick(1, *[g for g in (2, 3) if channels % g == 0])
    if model.maybe(0.5):
        text = f"{channels}, 6, {model.pick(2, 3)}, 2, {model.pick(0, 1)}, {model.pick(0, 1)}, {groups}"
        model.add(f"x = {model.layer(f'ConvTranspose2d({text})')}(x)")
        return 6
    size = model.pick("scale_factor=2.0", "scale_factor=1.5", "size=(9, 7)")
    model.add(f"x = F.interpolate(x, {size}, mode='{model.pick('nearest', 'bilinear')}')")
    return channels


def _branch_on_values(model, flat):
    model.branches_on_values = True
    test = model.pick(
        f"{flat}.max() > 9",
        f"{flat}.abs().mean().item() < 0.02",
        f"torch.allclose({flat}, torch.zeros_like({flat}), atol=0.2)",
        f"max({flat}.flatten().tolist()) > 9",
        f"float({flat}.detach().numpy().max()) > 9",
        f"bool(({flat} < -9).any())",
    )
    model.add(f"if {test}:", f"    {flat} = {flat} * 0.5 + 1")


def _pictures(model):
    channels, side = model.pick(1, 3, 3, 4), model.pick(12, 15, 16, 21, 24, 32, 96)
    model.shape = (channels, side, model.pick(side, side, side + 3))
    if side < 96 and model.maybe(0.55):  # the largest are for the rewrites that need large maps
        model.free, model.options = (1, 2), {"free_size": True}
    if model.maybe(0.12):
        _branch_on_values(model, "x")
    if model.maybe(0.25):
        model.add("x = (x - 0.3) / 1.7")
    channels = _convolution(model, channels)
    if model.maybe(0.3):
        limit = model.pick(6, 13, 28, 70)
        model.add(
            *model.pick(
                [f"if x.shape[2] > {limit}:", "    x = F.max_pool2d(x, 2)"],
                [f"if x.size(2) * x.size(3) >= {limit**2}:", "    x = x[:, :, ::2, ::2]"],
                ["if x.size(3) % 2:", "    x = F.pad(x, (0, 1))"],
                ["if x.size(2) != x.size(3):", "    x = x.transpose(2, 3)"],
                [f"x = x[:, :, : min(x.size(2), {limit})]"],
                ["if len(x) == 1:", "    x = x * 1.5"],
            )
        )
    for _ in range(model.pick(1, 2, 3)):
        channels = model.pick(_convolution, _convolution, _pool, _pool, _separable, _joined, _enlarged)(
            model, channels
        )
    if model.maybe(0.15):
        model.add(f"return {model.layer(f'Conv2d({channels}, 3, 1)')}(x)")
        return
    cells = model.pick(1, 1, 2, 3)
    if model.free or model.maybe(0.4):
        model.add(f"x = F.adaptive_{model.pick('avg', 'avg', 'max')}_pool2d(x, {cells})")
    model.add(model.pick("x = x.flatten(1)", "x = x.reshape(len(x), -1)", "x = x.reshape(x.size(0), -1)"))
    model.add(f"x = F.relu({model.layer('LazyLinear(32)')}(x))", f"return {model.layer('Linear(32, 5)')}(x)")


def _recurrent(model, width):
    kind, both = model.pick("LSTM", "GRU", "RNN"), model.maybe(0.5)
    text = (
        f"{kind}({width}, {width // (1 + both)}, {model.pick(1, 2)}, batch_first=True, bidirectional={both})"
    )
    layer = model.layer(text)
    if "lengths" in model.inputs and model.maybe(0.7):
        model.add(
            f"packed = {layer}(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[0]",
            "x = pad_packed_sequence(packed, True, total_length=x.size(1))[0]",
        )
    else:
        model.add(f"x = {layer}(x)[0]")


def _attention(model, width):
    way = model.pick("encoder", "heads", "rows", "causal", "by hand")
    if way == "encoder":
        inner = f"nn.TransformerEncoderLayer({width}, 2, 32, batch_first=True, norm_first={model.maybe(0.3)})"
        model.add(f"x = {model.layer(f'TransformerEncoder({inner}, 1)')}(x, src_key_padding_mask=~real)")
    elif way == "heads":
        layer = model.layer(f"MultiheadAttention({width}, 2, batch_first=True)")
        model.add(f"x = x + {layer}(x, x, x, key_padding_mask=~real, need_weights={model.maybe(0.5)})[0]")
    elif way == "by hand":
        query = model.layer(f"Linear({width}, {width})")
        model.add(
            f"scores = {query}(x) @ x.transpose(1, 2) / math.sqrt(x.size(2))",
            f"x = scores.masked_fill(~real[:, None], {model.pick('-1e9', '-math.inf')}).softmax(-1) @ x",
        )
    else:
        other = "real[:, :, None]" if way == "rows" else "torch.ones(x.size(1), x.size(1)).tril().bool()"
        model.add(
            f"heads = {model.layer(f'Linear({width}, {width})')}(x)[:, None]",
            f"allowed = (real[:, None, :] & {other})[:, None]",
            "x = x + F.scaled_dot_product_attention(heads, heads, heads, allowed)[:, 0]",
        )


def _along_time(model, width):
    layer = model.layer(f"Conv1d({width}, {width}, 3, padding='same', dilation={model.pick(1, 2)})")
    model.add(f"x = {model.pick(*ACTIVATIONS)}({layer}(x.transpose(1, 2))).transpose(1, 2)")


def _sequences(model):
    width, length = 16, model.pick(7, 12, 16, 25)
    model.inputs += model.pick([], ["mask"], ["mask"], ["padding"], ["lengths"], ["lengths"])
    model.shape, model.free = (length,) if model.kind == "tokens" else (length, 5), (0,)
    model.options = {} if model.kind == "tokens" else {"sequence_length": length}
    unmarked = "x != 0" if model.kind == "tokens" else "torch.ones_like(x[:, :, 0]) > 0"
    marks = {"x": unmarked, "mask": "mask > 0", "padding": "~padding"}
    model.add(f"real = {marks.get(model.inputs[-1], 'torch.arange(x.size(1)) < lengths[:, None]')}")
    first = f"Embedding({VOCABULARY}, {width})" if model.kind == "tokens" else f"Linear(5, {width})"
    model.add(f"x = {model.layer(first)}(x)")
    if model.maybe(0.25):
        places = model.layer(f"Embedding({model.pick(32, 60)}, {width})")
        model.add(
            model.pick(f"x = x + {places}.weight[: x.size(1)]", f"x = x + {places}(torch.arange(x.size(1)))")
        )
    if model.maybe(0.15):
        model.branches_on_values = True
        test = model.pick("torch.equal(real, torch.ones_like(real))", "real.all()", "real[:, 0].min().item()")
        model.add(f"if {test}:", "    x = x * 1.5")
    for _ in range(model.pick(1, 1, 2)):
        model.pick(_recurrent, _recurrent, _attention, _attention, _along_time)(model, width)
    if model.maybe(0.35):
        limit = model.pick(10, 20, 33, 90)
        model.add(
            *model.pick(
                [f"if x.size(1) > {limit}:", f"    x, real = x[:, -{limit}:], real[:, -{limit}:]"],
                [f"if x.size(1) < {limit}:", f"    x = {model.layer(f'Linear({width}, {width})')}(x)"],
                [f"x, real = x[:, :{limit}], real[:, :{limit}]"],
                ["if x.size(1) % 3 == 0:", "    x = -x"],
                ["x = x / math.sqrt(x.size(1))"],
                ["x = torch.stack([x[:, : step + 1].mean(1) for step in range(x.size(1))], 1)"],
                ["if x.size(0) > 4:", "    x = x.flip(2)"],
            )
        )
    pooled = model.pick(
        "(x * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)",
        "x.masked_fill(~real[..., None], -5).amax(1)",
        "x.mean(1)",
        "x[:, 0]",
        "x[:, -1]",
        "x",
    )
    model.add(f"return {model.layer(f'Linear({width}, 4)')}({pooled})")


def _table(model):
    model.shape = (width := model.pick(5, 16, 33),)
    if model.maybe(0.25):
        _branch_on_values(model, "x")
    widths = [model.pick(16, 24, 64) for _ in range(model.pick(1, 2, 3))]
    for outputs in [2048, 1024] if model.maybe(0.25) else widths:
        model.add(f"x = {model.pick(*ACTIVATIONS)}({model.layer(f'Linear({width}, {outputs})')}(x))")
        if model.maybe(0.4):
            model.add(f"x = {model.layer(model.pick('LayerNorm', 'BatchNorm1d') + f'({outputs})')}(x)")
        width = outputs
    head = model.layer(f"Linear({width}, 3)")
    ends = [
        "y",
        "y.softmax(1)",
        "y.sigmoid()",
        "y * 1e-6",
        "y * torch.tensor([1e3, 1.0, 1e-3])",
        "y, x.mean(1)",
    ]
    model.add(f"y = {head}(x)", f"return {model.pick(*ends)}")


def generate(seed):
    """Drawn again until PyTorch itself runs it."""
    for attempt in range(100):
        model = Model(seed)
        model.random.seed(f"{seed} {attempt}")
        model.kind = model.pick(*["pictures"] * 9, *["tokens"] * 6, *["series"] * 3, *["table"] * 2)
        {"pictures": _pictures, "table": _table}.get(model.kind, _sequences)(model)
        exec(model.source, names := {})
        net = names["Net"]().eval()
        if _run_module(net, model.feed(np.random.default_rng(0), 2, model.shape)) is not None:
            widths = [layer.in_features for layer in net.modules() if getattr(layer, "out_features", 0) == 32]
            model.layers = [
                text.replace("LazyLinear(", f"Linear({max(widths or [0])}, ") for text in model.layers
            ]
            return model
    raise AssertionError(f"seed {seed} gives no model that runs")


def _run_module(module, feed):
    try:
        with torch.no_grad():
            outputs = module(*(torch.from_numpy(array.copy()) for array in feed.values()))
    except Exception:
        return None
    return [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]


def _open(path):
    if path.suffix == ".pt":
        return partial(_run_module, jit.load(path))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)

    def run(feed):
        try:
            return session.run(None, feed)
        except Exception:
            return None

    return run


def _fresh_feeds(model):
    """With whether each has the data's magnitude, to which INT8 is fitted."""
    draw = np.random.default_rng([model.seed, 1])
    for trial in range(24):
        shape = list(model.shape)
        for place in model.free if trial else ():
            shape[place] = int(draw.integers(1, 8) if trial % 6 == 5 else draw.integers(2, 4 * shape[place]))
        factor = (1, 1, 1, 12, 1, 0.01, 1)[trial % 7] if model.kind != "tokens" else 1
        count, padding = int(draw.choice([1, 2, 5, 9, 17])), str(draw.choice(["left", "right", "none"]))
        yield model.feed(draw, count, shape, padding, factor), factor == 1


def _fault(expected, found, is_exact, usual):
    for want, got, (scale, power) in zip(expected, found, usual, strict=True):
        if want.shape != got.shape:
            return f"shape {got.shape} for {want.shape}"
        finite = np.isfinite(want)
        want, error = want[finite].astype(float), np.abs(got[finite].astype(float) - want[finite])
        if is_exact and not error.max(initial=0) <= FP32_ERROR * max(np.abs(want).max(initial=0), scale):
            return f"off by {error.max():.3g} in {np.abs(want).max():.3g}"
        noise = np.square(error).mean() if error.size else 0
        if not is_exact and not noise <= max(np.square(want).mean(), power) / 10 ** (INT8_DB / 10):
            return f"{10 * np.log10(max(np.square(want).mean(), power) / noise):.1f} dB"
    return None


def wrong_files(model, module, folder):
    """Each kept file has to be right on fresh inputs, or else refuse them as outside its stated range."""
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    axes = manifest["signature"]["inputs"][0]["shape"]
    cases = [(feed, ordinary, _run_module(module, feed)) for feed, ordinary in _fresh_feeds(model)]
    on_data = _run_module(module, model.feed(np.random.default_rng(0), 64, model.shape))
    usual = [(np.nanmax(np.abs(each)), np.nanmean(np.square(each, dtype=float))) for each in on_data]
    faults = []
    for variant in manifest["variants"]:
        if variant["status"] != "ok" or not variant["file"]:
            continue
        run, is_exact = _open(Path(folder, variant["file"])), variant["precision"] == "fp32"
        stated = variant["size_range"] or {"condition": "True", "as_at": None}
        for feed, ordinary, expected in cases:
            if expected is None or not (is_exact or ordinary):
                continue
            sizes = dict(zip(map(str, axes), feed["x"].shape, strict=True))
            inside = eval(stated["condition"], {"math": math}, sizes)
            inside &= all(size == sizes[str(size)] for size in axes if isinstance(size, int))
            if (found := run(feed)) is None:
                fault = "fails inside its range" if inside and not stated["as_at"] else None
            else:
                fault = _fault(expected, found, is_exact, usual)
            if fault:
                faults.append(f"{variant['file']} at {feed['x'].shape}: {fault}")
                break
    return faults


@contextmanager
def rewrites_forced_on():
    """A search in which every rewrite that matches seems a gain, and INT8 seems faster than FP32."""

    def contest(evaluator, champion, challenger, cell, always=False):
        floats = [len(each.recipe.float_layers) if each.recipe else 0 for each in (champion, challenger)]
        if challenger.ready or (champion.recipe and floats[1] > floats[0]):
            return Contest()
        evaluator.parity(challenger, 2, always)  # so that a file which cannot be built or run is an error
        return Contest() if challenger in evaluator.errors else Contest(1.1, 1.1)

    with (
        mock.patch.object(Evaluator, "contest", contest),
        mock.patch.object(Confirmation, "lead", lambda *_: Ratio(1.1, 1.1, 1.1)),
    ):
        yield


def run_model(seed, folder, command="export"):
    """Through the harness and then the check. For `tune`, the rewrites are forced on."""
    model = generate(seed)
    path, module = model.build(folder)
    np.savez(Path(folder, "data.npz"), **model.data())
    options = {"data": Path(folder, "data.npz"), "exports": folder, "name": "files", **model.options}
    outcome = {"seed": seed, "kind": model.kind, "branches_on_values": model.branches_on_values}
    if command == "export":
        harness.export(f"{path}:Net", **options)
    else:
        # Embeddings are not judged by the channel, which most files of random weights would fail.
        options |= {"reports": Path(folder, "reports"), "output_kind": "embeddings", "max_drop": 3}
        with rewrites_forced_on():
            (tuned,) = harness.tune(f"{path}:Net", batch=4, threads=1, seconds=20, **options).files
        outcome |= {"steps": [step.change for step in tuned.steps], "fp32_because": tuned.reason}
        outcome["errors"] = [f"{trial.name}: {trial.error}" for trial in tuned.trials if trial.error]
    variants = json.loads(Path(folder, "files", "manifest.json").read_text())["variants"]
    outcome["variants"] = {v["name"]: [v["status"], v["reason"], v["size_range"]] for v in variants}
    return outcome | {"wrong": wrong_files(model, module, Path(folder, "files"))}
