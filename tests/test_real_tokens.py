"""Leaving out the padding keeps every real token's values, however a model spells its mask."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import normal, run_onnx
from torch import nn

from harness.graph.costs import macs, measure_shapes
from harness.graph.passes.base import Move
from harness.graph.passes.catalog import apply_moves
from harness.graph.prepare import prepare
from harness.graph.quantization.quantizer import Quantizer, Recipe
from harness.graph.reading import read_model
from harness.graph.saving import save

pytestmark = pytest.mark.parity
WIDTH, PACK = 8, Move("real-tokens")


class Encoder(nn.Module):
    def __init__(self, spelling):
        super().__init__()
        self.spelling, self.mix = spelling, nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm, self.wide = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 5 * WIDTH)

    def masked(self, scores, flags):
        flags = flags[:, None, None]
        if self.spelling == "added":
            return scores + (1 - flags.float()) * -1e9
        if self.spelling == "filled":
            return scores.masked_fill(flags == 0, -1e9)
        return torch.where(flags.bool(), scores, -1e9)

    def forward(self, x, flags):
        heads = (layer(x).reshape(x.shape[0], -1, 2, WIDTH // 2).transpose(1, 2) for layer in self.mix[:3])
        query, key, value = heads
        mixed = (self.masked(query @ key.transpose(2, 3), flags).softmax(-1) @ value).transpose(1, 2)
        return nn.functional.gelu(self.wide(self.norm(x + self.mix[3](mixed.reshape(x.shape)))))


def exported(spelling, opset):
    torch.manual_seed(0)
    axes = {name: {0: "batch", 1: "tokens"} for name in ("x", "flags", "y")}
    example = torch.zeros(2, 5, WIDTH), torch.ones(2, 5).long()
    names = {"input_names": ["x", "flags"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(Encoder(spelling), example, "net.onnx", opset_version=opset, dynamo=False, **names)
    return prepare(Path("net.onnx"), Path.cwd())


def feeds():
    """With padding on either side, with holes, and with samples that are all padding."""
    random = np.random.default_rng(0)
    for batch, length in [(1, 1), (1, 6), (3, 1), (4, 4), *random.integers(2, 9, (20, 2)).tolist()]:
        flags = random.random((batch, length)) < random.random((batch, 1))
        yield {"x": normal(batch, length, WIDTH), "flags": flags.astype(np.int64)}


def assert_the_same_where_it_counts(model, **tolerance):
    save(model.clone(), Path("whole.onnx"))
    save(apply_moves(model.clone(), [PACK]), Path("packed.onnx"))
    assert "GatherND" in [node.op_type for node in read_model(Path("packed.onnx")).graph]
    for feed in feeds():
        counts = feed["flags"].astype(bool)
        counts[~counts.any(1)] = counts[:, 0] = True
        whole, packed = (run_onnx(name, feed)[0] for name in ("whole.onnx", "packed.onnx"))
        np.testing.assert_allclose(packed[counts], whole[counts], **tolerance)


@pytest.mark.parametrize(("spelling", "opset"), [("added", 14), ("filled", 17), ("chosen", 18)])
def test_real_tokens_keep_their_values_and_padding_costs_no_linear_layer_anything(spelling, opset):
    assert_the_same_where_it_counts(exported(spelling, opset), atol=1e-5)
    feed = {"x": normal(2, 10, WIDTH), "flags": (np.arange(10) < [[10], [2]]).astype(np.int64)}
    graph = read_model(path := Path("packed.onnx")).graph
    shapes = measure_shapes(path, graph, feed)
    linear = [node for node in graph if node.op_type == "MatMul" and node.inputs[1].is_initializer()]
    assert sum(macs(node, shapes) for node in linear) == 12 * 9 * WIDTH**2


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_int8_graph_is_packed_too(dynamic):
    model = Quantizer(exported("added", 18), feeds, 1, Path.cwd(), Path.cwd()).build(Recipe(dynamic=dynamic))
    assert_the_same_where_it_counts(model, atol=0.1 if dynamic else 0.02)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 9}
        config = transformers.AutoConfig.for_model(
            "bert", num_hidden_layers=2, initializer_range=0.5, **sizes
        )
        self.encoder = transformers.AutoModel.from_config(config, add_pooling_layer=False)

    def forward(self, ids, flags):
        hidden = self.encoder(ids, flags).last_hidden_state
        return torch.cat([(hidden * flags[..., None]).sum(1), hidden[:, 0]], 1)


def test_a_pooled_encoder_gives_the_same_with_attention_on_each_sample_alone():
    torch.manual_seed(0)
    batches = [
        {"ids": (9 * abs(each["x"][..., 0]) % 9).astype(int), "flags": each["flags"]} for each in feeds()
    ]
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=64)}
    example = tuple(map(torch.tensor, batches[-1].values()))
    torch.onnx.export(Pooled().eval(), example, "net.onnx", dynamic_shapes=(axes, axes), opset_version=18)
    moves = map(Move, ["gelu", "real-tokens", "attention", "attention-by-sample"])
    save(model := apply_moves(prepare(Path("net.onnx"), Path.cwd()), moves), Path("packed.onnx"))
    operators = [node.op_type for node in model.graph]
    assert [operators.count(name) for name in ("Loop", "MultiHeadAttention", "Gelu")] == [3, 0, 2]
    for feed in batches:
        np.testing.assert_allclose(
            *(run_onnx(f"{name}.onnx", feed)[0] for name in ("packed", "net")), atol=1e-4
        )
