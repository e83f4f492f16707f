"""Each rewrite keeps the function, on any shape that it suits, and leaves alone what it does not fit."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support import Net, normal, run_onnx, small_cnn

from harness.graph.executed import count_kernels, open_with_graph
from harness.graph.float_layers import keep_in_float
from harness.graph.passes import (
    attention,
    denormals,
    early_token,
    gelu,
    nan_guard,
    norm_apart,
    pack_pixels,
    scaling_into_weights,
    transformer_fusions,
)
from harness.graph.passes.base import Move
from harness.graph.passes.catalog import ON_FLOAT_GRAPHS, REWRITES
from harness.graph.prepare import prepare
from harness.graph.quantization import calibration
from harness.graph.quantization.equalize import Equalization
from harness.graph.quantization.quantizer import Quantizer, Recipe
from harness.graph.quantization.standard import as_standard
from harness.graph.saving import save
from harness.graph.session import session_options
from harness.graph.tidy import tidy
from harness.tasks.channels import decibels

pytestmark = pytest.mark.parity
many = settings(max_examples=60, suppress_health_check=list(HealthCheck))


def graph(net):
    folder = Path(tempfile.mkdtemp(dir="."))
    return prepare(net.save(folder / "net.onnx"), folder)


def quantizer(net, rows):
    folder = Path(tempfile.mkdtemp(dir="."))
    return Quantizer(graph(net), lambda: [{"x": rows}], 1, folder, folder)


def run(model, rows):
    save(model.clone(), Path("model.onnx"))
    onnx.checker.check_model("model.onnx")
    return run_onnx("model.onnx", rows)[0]


def level(expected, found):
    return decibels(np.square(expected).sum(), np.square(expected - found).sum())


def moves(model, name):
    return [
        Move(name, node, way) for nodes, ways in REWRITES[name].sites(model) for node in nodes for way in ways
    ]


def rewritten(module, model):
    return module.REWRITE.run(model, Move(module.REWRITE.name))


def moved(model, *chosen):
    copy = model.clone()
    assert all(REWRITES[move.rewrite].run(copy, move) for move in chosen)
    return copy


@st.composite
def convolutions(draw):
    rank, channels, filters = (
        draw(st.sampled_from([2, 2, 1])),
        draw(st.integers(1, 6)),
        draw(st.sampled_from([4, 6, 16])),
    )
    axes = [
        (draw(st.sampled_from([5, 8, 9, 12, 16])), *(draw(st.integers(1, most)) for most in (4, 3, 2)))
        for _ in range(rank)
    ]
    sides, window, strides, dilations = zip(*axes, strict=True)
    pads = [draw(st.integers(0, size - 1)) for size in window * 2]
    made = [(s + pads[i] + pads[i + rank] - d * (k - 1) - 1) // t + 1 for i, (s, k, t, d) in enumerate(axes)]
    assume(min(made) >= 1)
    net = Net(channels, *sides)
    if draw(st.booleans()):  # so that the input arrives channels last
        net.add("Conv", normal(channels, channels, *[1] * rank))
    net.add(
        "Conv",
        normal(filters, channels, *window),
        normal(filters),
        name="c",
        pads=pads,
        strides=strides,
        dilations=dilations,
    )
    if min(made) >= 3 and draw(st.booleans()):
        size = [draw(st.integers(2, 3)) for _ in made]
        steps = draw(st.sampled_from([size, [2] * rank]))
        net.add("MaxPool", kernel_shape=size, strides=steps, ceil_mode=draw(st.integers(0, 1)))
    net.add("Conv", normal(4, filters, *[1] * rank))
    return net, normal(3, channels, *sides) + 0.5


@many
@given(convolutions(), st.randoms(use_true_random=False))
def test_packing_pixels_changes_no_bit(case, random):
    net, rows = case
    model = quantizer(net, rows).build(Recipe())
    ways = pack_pixels._ways(model.graph.node("c/Conv"))
    assume(ways)
    expected = run(model, rows)
    for way in [*ways[:2], *random.sample(ways, min(3, len(ways)))]:
        packed = model.clone()
        pack_pixels._apply(packed.graph.node("c/Conv"), way)
        tidy(packed)
        np.testing.assert_array_equal(run(packed, rows), expected, str(way))


@many
@given(convolutions())
def test_padding_channels_changes_no_bit(case):
    model = quantizer(*case).build(Recipe())
    padded = moved(model, *moves(model, "pad-channels"))
    assert not moves(padded, "pad-channels")
    np.testing.assert_array_equal(run(padded, case[1]), run(model, case[1]))


@many
@given(
    st.integers(1, 3),
    st.sampled_from([4, 5, 8]),
    st.sampled_from([16, 20]),
    st.randoms(use_true_random=False),
)
def test_rewrites_of_linear_layers_change_no_bit_in_any_combination(channels, side, width, random):
    net = (
        Net(channels, side, side)
        .conv(channels, 8)
        .relu()
        .add("Flatten")
        .linear(8 * side**2, width)
        .relu()
        .linear(width, 3)
    )
    rows = normal(5, channels, side, side)
    model = changed = quantizer(net, rows).build(Recipe())
    for name in ("flatten-order", "pack-pixels", "linear-as-convolution"):
        if options := moves(changed, name):
            changed = moved(changed, random.choice(options))
    as_standard(changed, everywhere=False)
    assert "Gemm" in {node.op_type for node in changed.graph}
    np.testing.assert_array_equal(run(changed, rows), run(model, rows))
    assert run(changed, rows[:1]).shape == (1, 3)


@many
@given(st.integers(1, 3), st.booleans(), st.integers(0, 1))
def test_input_scaling_folds_into_the_quantizer_or_the_weights(channels, per_channel, pad):
    shape = (channels if per_channel else 1, 1, 1)
    net = (
        Net(channels, 6, 6)
        .add("Sub", 0.4 + normal(*shape, scale=0.05))
        .add("Div", 0.2 + np.abs(normal(*shape, scale=0.05)))
    )
    net.conv(channels, 8, pads=[pad] * 4)
    rows = np.random.default_rng(0).uniform(0.03, 1, (9, channels, 6, 6)).astype("f")
    model, expected = quantizer(net, rows).build(Recipe()), run_onnx(net.model(), rows)[0]
    (move,) = moves(model, "input-scaling")
    folded = moved(model, move)
    assert not {"Sub", "Div"} & {node.op_type for node in folded.graph}
    assert level(expected, run(folded, rows)) > 32
    in_weights = rewritten(scaling_into_weights, graph(net))
    assert [node.op_type for node in in_weights.graph] == ["Sub"] * pad + ["Conv"]
    np.testing.assert_allclose(run(in_weights, rows), expected, atol=1e-4)


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(st.sampled_from([92, 95, 96]), st.integers(1, 3), st.booleans())
def test_running_one_sample_at_a_time_changes_no_bit(side, batch, packed):
    net = (
        Net(3, side, side)
        .conv(3, 16)
        .relu()
        .pool()
        .conv(16, 4)
        .add("GlobalAveragePool")
        .add("Flatten")
        .linear(4, 2)
    )
    rows = normal(batch, 3, side, side)
    model = quantizer(net, rows).build(Recipe())
    changed = moved(model, *moves(model, "pack-pixels")[:packed])
    (move,) = moves(changed, "one-at-a-time")
    np.testing.assert_array_equal(run(moved(changed, move), rows), run(model, rows))


@many
@given(
    st.integers(2, 40).filter(lambda width: width % 16), st.integers(5, 9), st.integers(1, 2), st.booleans()
)
def test_widening_a_depthwise_convolution_changes_no_bit(width, side, stride, packed):
    net = (
        Net(3, side, side)
        .conv(3, width)
        .relu()
        .conv(width, width, group=width, strides=[stride] * 2)
        .conv(width, 5, 1)
    )
    rows = normal(2, 3, side, side)
    model = quantizer(net, rows).build(Recipe())
    (move,) = moves(model, "widen-depthwise")
    widened = moved(model, move)
    changed = moved(widened, *moves(widened, "pack-pixels")[:packed])
    np.testing.assert_array_equal(run(changed, rows), run(model, rows))


def attention_block(heads, masked, spelling):
    net = Net("tokens", 8)
    split = [
        net.add("MatMul", normal(8, 8, seed=seed), on="x")
        .add("Reshape", np.array([0, 0, heads, 8 // heads]))
        .last
        for seed in range(3)
    ]
    key = net.add("Transpose", on=split[1], perm=[0, 2, 3, 1] if spelling == "right" else [0, 2, 1, 3]).last
    value = net.add("Transpose", on=split[2], perm=[0, 2, 1, 3]).last
    net.add("Transpose", on=split[0], perm=[0, 2, 1, 3]).add("Mul", np.float32(0.3)).add("MatMul", key)
    if masked:
        scores = net.last
        net.add("Add", net.add("Floor").last, on=scores)
    net.add("Softmax").add("MatMul", value).add("Transpose", perm=[0, 2, 1, 3]).add(
        "Reshape", np.array([0, 0, 8])
    )
    return net.add("Add", "x").add("LayerNormalization", normal(8), normal(8, seed=1))


@many
@given(st.sampled_from([1, 2, 4]), st.booleans(), st.integers(1, 9))
def test_fusing_attention_and_parting_the_norm_keep_the_function_at_any_length(heads, masked, length):
    net, rows = attention_block(heads, masked, "right"), normal(3, length, 8)
    model = rewritten(norm_apart, rewritten(attention, graph(net)))
    assert {"MultiHeadAttention", "Sum"} <= {node.op_type for node in model.graph}
    np.testing.assert_allclose(run(model, rows), run_onnx(net.model(), rows)[0], atol=1e-4)
    assert rewritten(attention, graph(attention_block(heads, masked, "keys not transposed"))) is None


def test_onnxruntimes_fusions_keep_the_function():
    net = Net(5, 8).add("MatMul", normal(8, 8))
    half = net.add("Mul", np.float32(0.5)).last
    net.add("Pow", np.float32(3), on="v0").add("Mul", np.float32(0.044715)).add("Add", "v0")
    net.add("Mul", np.float32((2 / np.pi) ** 0.5)).add("Tanh").add("Add", np.float32(1)).add("Mul", half)
    model, rows = rewritten(transformer_fusions, graph(net.add("Neg"))), normal(2, 5, 8)
    assert [node.op_type for node in model.graph] == ["MatMul", "FastGelu", "Neg"]
    np.testing.assert_allclose(run(model, rows), run_onnx(net.model(), rows)[0], atol=1e-5)


@pytest.mark.parametrize("order", ["half last", "half first", "half of the input", "a third"])
def test_gelu_is_fused_in_any_order_of_its_factors(order):
    net, half = Net(8), np.float32(1 / 3 if order == "a third" else 0.5)
    halved = net.add("Mul", half).last
    net.add("Div", np.float32(2**0.5), on="x").add("Erf").add("Add", np.float32(1))
    for factor in {"half first": [half, "x"], "half of the input": [halved]}.get(order, ["x", half]):
        net.add("Mul", factor)
    model, rows = rewritten(gelu, graph(net)), normal(2, 8)
    assert (model and [node.op_type for node in model.graph]) == (None if order == "a third" else ["Gelu"])
    if model:
        np.testing.assert_allclose(run(model, rows), run_onnx(net.model(), rows)[0], atol=1e-6)


def test_four_bit_weights_keep_a_large_layer_close():
    net, rows = Net(2048).linear(2048, 1024), normal(4, 2048)
    model = quantizer(net, rows).build(Recipe())
    for move in moves(model, "four-bit-weights"):
        assert 18 < level(run_onnx(net.model(), rows)[0], run(moved(model, move), rows)) < 25
    assert move.way == 32


@pytest.mark.parametrize(
    ("name", "net"),
    [
        ("pack-pixels", Net(16, 8, 8).conv(16, 16, group=16)),
        ("pack-pixels", Net(4, "h", "w").conv(4, 16)),
        ("pack-pixels", Net(4, 8, 8).add("Conv", normal(16, 4, 3, 3), auto_pad="SAME_UPPER")),
        ("pad-channels", Net(4, 8, 8).conv(4, 16)),
        ("pad-channels", Net(3, 8, 8).conv(3, 3, group=3)),
        ("one-at-a-time", small_cnn()),
        ("widen-depthwise", Net(3, 8, 8).conv(3, 16).conv(16, 16, group=16).conv(16, 4)),
        ("widen-depthwise", Net(3, 8, 8).conv(3, 8).conv(8, 8, group=2).conv(8, 4)),
        ("flatten-order", Net(8).linear(8, 16)),
        ("linear-as-convolution", Net(7).linear(7, 16).relu().linear(16, 16)),
        ("four-bit-weights", Net(128).linear(128, 128)),
        ("input-scaling", Net(1, 8, 8).add("Sub", normal(8, 8)).conv(1, 4)),
        ("input-scaling", Net(1, 8, 8).add("Mul", np.float32(-2)).conv(1, 4)),
    ],
)
def test_a_rewrite_leaves_alone_what_it_does_not_fit(name, net):
    sample = [dim.dim_value or 8 for dim in net.inputs[0].type.tensor_type.shape.dim[1:]]
    assert not moves(quantizer(net, normal(4, *sample)).build(Recipe()), name)


def test_graph_rewrites_leave_a_plain_network_alone():
    assert [rewrite.run(graph(small_cnn()), Move(rewrite.name)) for rewrite in ON_FLOAT_GRAPHS] == [
        None
    ] * len(ON_FLOAT_GRAPHS)


@many
@given(st.sampled_from([0, 2, -1]), st.integers(3, 7), st.booleans())
def test_picking_a_token_early_keeps_the_function(index, length, mixes_tokens):
    net = Net("tokens", 4).add("MatMul", normal(4, 8)).add("Tanh")
    skip = net.last
    net.add("MatMul", normal(8, 8)).add("Add", skip).add("LayerNormalization", normal(8), normal(8, seed=1))
    if mixes_tokens:
        net.add("Softmax", axis=1)
    net.add("Gather", np.array(index), axis=1)
    model, rows = rewritten(early_token, graph(net)), normal(2, length, 4)
    assert (model is None) == mixes_tokens
    if model:
        assert model.graph[0].op_type == "Gather"
        np.testing.assert_allclose(run(model, rows), run_onnx(net.model(), rows)[0], atol=1e-5)


@pytest.mark.parametrize("masked_with", [np.finfo("f").min, -np.inf])
def test_the_nan_check_stays_where_a_mask_can_cause_nan(masked_with):
    net = (
        Net(3, 4)
        .add("MatMul", normal(4, 3))
        .add("Add", np.array([[0], [masked_with], [0]], "f"))
        .add("Softmax")
    )
    shares = net.last
    net.add("IsNaN").add("Where", np.float32(0), shares).add("Neg")
    model = rewritten(nan_guard, graph(net))
    assert (model is None) == np.isinf(masked_with)
    if model:
        np.testing.assert_array_equal(run(model, normal(2, 3, 4)), run_onnx(net.model(), normal(2, 3, 4))[0])


def test_denormal_weights_become_zeros():
    model = rewritten(denormals, graph(Net(2).add("MatMul", np.array([[1e-40, 2], [3, 4]], "f"))))
    assert next(iter(model.graph.initializers.values())).const_value.numpy().tolist() == [[0, 2], [3, 4]]


def uneven_network():
    """Channels that differ a hundredfold, through a residual block."""
    spread = np.geomspace(0.03, 3, 16).astype("f")
    net = Net(4, 8, 8).add("Conv", normal(16, 4, 1, 1) * spread[:, None, None, None]).relu()
    skip = net.last
    net.add(
        "Conv", normal(16, 16, 3, 3, scale=0.1) * np.outer(spread, 1 / spread)[..., None, None], pads=[1] * 4
    )
    net.add("Add", skip).relu().add("GlobalAveragePool").add("Flatten")
    return net.add("Gemm", normal(16, 6) / spread[:, None], normal(6))


def test_equalizing_keeps_the_function_and_wins_accuracy():
    rows = normal(64, 4, 8, 8)
    maker, expected = quantizer(uneven_network(), rows), run_onnx(uneven_network().model(), rows)[0]
    assert level(expected, run(maker.equalized(Equalization(0.5))[0], rows)) > 100
    plain, equalized = (level(expected, run(maker.build(Recipe(equalization=s)), rows)) for s in (None, 0.5))
    assert equalized > plain + 10


def test_equalizing_leaves_room_for_what_cancels_in_a_sum():
    weight, quiet = normal(16, 4, 1, 1), np.resize(np.float32([1, 0.01]), (16, 1, 1, 1))
    net, rows = Net(4, 8, 8).add("Conv", weight), normal(64, 4, 8, 8)
    first = net.last
    net.add("Conv", normal(16, 4, 1, 1, seed=1) * quiet - weight, on="x").add("Add", first).relu().conv(16, 8)
    maker, expected = quantizer(net, rows), run_onnx(net.model(), rows)[0]
    plain, equalized = (level(expected, run(maker.build(Recipe(s)), rows)) for s in (None, 1.0))
    assert equalized > plain - 3


def test_a_tensor_whose_second_axis_is_a_length_gets_one_range():
    net = Net("length", 4).add("Transpose", perm=[0, 2, 1]).add("Conv", normal(8, 4, 1))
    net.add("Transpose", perm=[0, 2, 1]).add("Sigmoid").add("Transpose", perm=[0, 2, 1]).add(
        "Conv", normal(8, 8, 1)
    )
    feeds, folder = [{"x": normal(9, length, 4)} for length in (50, 1, 70)], Path.cwd()
    model, rows = Quantizer(graph(net), lambda: feeds, 1, folder, folder).build(Recipe(1.0)), feeds[0]["x"]
    assert level(run_onnx(net.model(), rows)[0], run(model, rows)) > 27


def sixth_last(net, x):
    return (
        net.add("Add", np.float32(3))
        .add("Clip", np.float32(0), np.float32(6))
        .add("Mul", x)
        .add("Div", np.float32(6))
    )


def sixth_first(net, x):
    return (
        net.add("Add", np.float32(3))
        .add("Clip", np.float32(0), np.float32(6))
        .add("Mul", np.float32(1 / 6))
        .add("Mul", x)
    )


ACTIVATIONS = {
    "silu": lambda net, x: net.add("Sigmoid").add("Mul", x),
    "hard swish": lambda net, x: net.add("HardSwish"),
    "relu6": lambda net, x: net.add("Clip", np.float32(0), np.float32(6)),
}
MOBILE_LAYERS = [f"{name}/Conv" for name in ("expand", "depthwise", "squeeze", "excite", "project")]


def mobile_block(activate, gate="Sigmoid", linear_gate=False):
    """Some channels are a hundred times the others, and are read with small weights."""
    spread = np.geomspace(0.03, 3, 32).astype("f")[:, None, None, None]
    net = Net(8, 6, 6).add("Conv", normal(32, 8, 1, 1) * spread, name="expand")
    activate(net, net.last)
    net.add("Conv", normal(32, 1, 3, 3, scale=0.3), name="depthwise", group=32, pads=[1] * 4)
    features = activate(net, net.last).last
    net.add("GlobalAveragePool")
    if linear_gate:
        net.add("Flatten").linear(32, 8).relu().linear(8, 32).add(gate).add(
            "Reshape", np.array([-1, 32, 1, 1])
        )
        net.add("Expand", np.array([1, 32, 6, 6]))
    else:
        net.conv(32, 8, 1, "squeeze").relu().conv(8, 32, 1, "excite").add(gate)
    return net.add("Mul", features).add("Conv", normal(8, 32, 1, 1) / spread.swapaxes(0, 1), name="project")


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("gate", "linear_gate"), [("Sigmoid", False), ("HardSigmoid", False), ("Sigmoid", True)]
)
def test_scales_for_each_channel_pass_activations_and_stay_on_integers(activation, gate, linear_gate):
    net, rows = mobile_block(ACTIVATIONS[activation], gate, linear_gate), normal(300, 8, 6, 6)
    maker, expected = quantizer(net, rows[:250]), run_onnx(net.model(), rows)[0]
    assert level(expected[:250], run(maker.equalized(Equalization(0.8, True))[0], rows[:250])) > 100
    equalized, derived = maker.equalized(Equalization(0.8, True))
    save(equalized, Path("equalized.onnx"))
    for key, measured in calibration.measure(equalized, Path("equalized.onnx"), maker.feeds(), 1).items():
        if not key.startswith("tails"):  # those are drawn at random
            np.testing.assert_allclose(derived[key], measured, 1e-3, 1e-4, err_msg=key)
    plain = level(expected[250:], run(maker.build(Recipe(0.8)), rows[250:]))
    model = maker.build(Recipe(0.8, through_activations=True))
    assert level(expected[250:], found := run(model, rows[250:])) > max(22, plain + 12)
    _, executed = open_with_graph(Path("model.onnx"), session_options(1))
    assert sum(node.op_type == "DequantizeLinear" for node in executed) == 1
    as_standard(model, everywhere=True)
    assert level(found, run(model, rows[250:])) > 35


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_any_layers_of_a_mobile_block_can_stay_in_float(activation):
    net, rows = mobile_block(ACTIVATIONS[activation]), normal(100, 8, 6, 6)
    maker, expected = quantizer(net, rows), run_onnx(net.model(), rows)[0]
    for count in range(6):
        for names in itertools.combinations(MOBILE_LAYERS, count):
            keep_in_float(model := maker.build(Recipe(0.8, True, float_layers=names)))
            assert level(expected, run(model, rows)) > (100 if count == 5 else 22), names


def test_no_levels_are_spent_where_a_gate_is_shut():
    net, rows = (
        Net(4, 6, 6).add("Conv", normal(16, 4, 1, 1), np.resize(np.float32([0, -200]), 16)),
        normal(64, 4, 6, 6),
    )
    net.add("HardSwish").conv(16, 16)
    assert level(run_onnx(net.model(), rows)[0], run(quantizer(net, rows).build(Recipe()), rows)) > 30


def test_a_sigmoid_that_is_an_answer_keeps_its_range():
    net, rows = Net(4, 6, 6).add("Conv", normal(16, 4, 1, 1, scale=3)).add("Sigmoid"), normal(64, 4, 6, 6)
    assert run(quantizer(net, rows).build(Recipe()), rows).min() < 1e-6


@pytest.mark.parametrize("activate", [sixth_first, sixth_last])
@pytest.mark.parametrize("linear_gate", [False, True])
def test_hard_swish_is_found_and_gates_are_spread_with_no_change(activate, linear_gate):
    net, rows = mobile_block(activate, linear_gate=linear_gate), normal(3, 8, 6, 6)
    model = moved(graph(net), Move("hard-sigmoid"), Move("spread-gate"))
    operators = [node.op_type for node in model.graph]
    assert [operators.count(each) for each in ("HardSigmoid", "Resize", "Clip", "Expand")] == [2, 1, 0, 0]
    assert level(run_onnx(net.model(), rows)[0], run(model, rows)) > 110


@pytest.mark.parametrize("remedy", ["bias_correction", "error_feedback"])
def test_remedies_for_rounding_win_accuracy_on_new_rows(remedy):
    weight = normal(256, 32)
    weight[0] *= 20  # which coarsens the scale of every other weight
    net = Net(5, 256).add("MatMul", weight).add("Add", normal(32))
    rows = (normal(200, 5, 8) @ normal(8, 256) + 6) * (np.arange(256) > 0).astype("f")
    maker, expected = quantizer(net, rows[:150]), run_onnx(net.model(), rows[150:])[0]
    plain, mended = (
        level(expected, run(maker.build(Recipe(**{remedy: on})), rows[150:])) for on in (False, True)
    )
    assert mended > plain + 3


def test_onnxruntime_does_not_quantize_a_layer_that_was_left_in_float():
    model = quantizer(small_cnn(), normal(9, 1, 8, 8)).build(Recipe(float_layers=("second/Conv",)))
    keep_in_float(model)
    save(model, Path("model.onnx"))
    assert count_kernels(Path("model.onnx")).floating == {"Conv": 1}


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_form_of_a_quantized_graph_has_7_bit_weights_and_computes_the_same(dynamic):
    rows = normal(9, 1, 8, 8)
    model = quantizer(small_cnn(), rows).build(Recipe(error_feedback=True, dynamic=dynamic))
    weights = [
        v.const_value.numpy() for v in model.graph.initializers.values() if v.dtype == ir.DataType.INT8
    ]
    assert max(np.abs(array.astype(int)).max() for array in weights) == 64
    assert level(run_onnx(small_cnn().model(), rows)[0], expected := run(model, rows)) > 28
    as_standard(model, everywhere=True)
    assert not any(node.domain for node in model.graph)
    assert level(expected, run(model, rows)) > 50


@pytest.mark.parametrize("standard", [False, True])
@pytest.mark.parametrize("shape", [{}, {"alpha": 1 / 6}, {"alpha": 0.7, "beta": 0.1}])
def test_a_hard_swish_between_convolutions_stays_on_integers(shape, standard):
    net, rows = Net(4, 6, 6).conv(4, 16), normal(64, 4, 6, 6)
    features = net.last
    net.add("HardSigmoid", **shape).add("Mul", features).conv(16, 16)
    model = quantizer(net, rows).build(Recipe())
    assert "HardSigmoid" not in {node.op_type for node in model.graph}
    as_standard(model, everywhere=standard)
    assert level(run_onnx(net.model(), rows)[0], run(model, rows)) > 27


def test_a_node_without_inputs_is_left_alone():
    net = small_cnn()
    net.nodes.append(onnx.helper.make_node("RandomUniform", [], ["noise"], shape=[1], low=0.0, high=0.0))
    rows = normal(3, 1, 8, 8)
    expected = run_onnx(net.add("Add", "noise").model(), rows)[0]
    assert level(expected, run(quantizer(net, rows).build(Recipe()), rows)) > 25
