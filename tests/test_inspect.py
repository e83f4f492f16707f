import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from support import Net, normal
from torch import nn

import harness
from harness import InputError
from harness.optimize.inspecting.arithmetic import dropped_pixels


@pytest.mark.parametrize(
    ("model", "parameters", "macs"),
    [("forgecnn", 38_282, 116_352), ("forgecnn-gap", 5_130, 83_264), ("scenecnn", 16_817_988, 196_100_352)],
)
def test_the_built_in_models_have_their_published_totals(model, parameters, macs):
    found = harness.inspect(model)
    assert (found.parameters, found.macs, found.flops, found.bytes) == (
        parameters,
        macs,
        2 * macs,
        4 * parameters,
    )
    assert not found.warnings


@given(
    st.integers(1, 30),
    st.integers(1, 5),
    st.integers(1, 4),
    st.integers(0, 2),
    st.integers(1, 3),
    st.booleans(),
)
def test_dropped_pixels_are_those_past_the_last_window(width, window, stride, pad, dilation, ceil):
    assume(2 * pad <= window and width + 2 * pad >= dilation * (window - 1) + 1)
    outputs = nn.MaxPool1d(window, stride, pad, dilation, ceil_mode=ceil)(torch.ones(1, width)).shape[1]
    last_seen = max(start * stride - pad + dilation * (window - 1) for start in range(outputs))
    assert dropped_pixels(width, outputs, window, stride, pad, dilation) == len(range(last_seen + 1, width))


def test_pytorch_and_onnx_models_get_the_same_checks():
    weight, bias = normal(4, 3, 3, 3), np.array([0, 0, 0, -99], "f")
    big = normal(2, 36, scale=1e4)
    net = (
        Net(3, 9, 9)
        .add("Conv", weight, bias)
        .relu()
        .pool()
        .add("Flatten")
        .add("Gemm", big, transB=1)
        .add("Tanh")
    )
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 2, False), nn.Tanh()
    )
    module.load_state_dict(
        {"0.weight": torch.tensor(weight), "0.bias": torch.tensor(bias), "4.weight": torch.tensor(big)}
    )
    both = [
        harness.inspect(m, data=normal(40, 3, 9, 9), output_kind="logits")
        for m in (module, net.save("n.onnx"))
    ]
    for found in both:
        assert [layer.output_shape for layer in found.layers] == [
            [4, 7, 7],
            [4, 7, 7],
            [4, 3, 3],
            [36],
            [2],
            [2],
        ]
        assert (found.parameters, found.macs) == (112 + 72, 49 * 108 + 72)
        assert "drops border pixels: 1 of 7 in height, 1 of 7 in width" in found.warnings[0]
        assert (found.layers[1].dead_share, found.layers[-1].saturated_share) == (0.25, 1)
    assert 0 < both[0].shift_stability == both[1].shift_stability < 1


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.mix = nn.Parameter(torch.ones(8, 3))

    def forward(self, x):
        x = self.lstm(x)[0]
        return (x + self.attention(x, x, x, need_weights=False)[0]) @ self.mix


def test_recurrent_attention_and_functional_layers_are_counted():
    model = Sequence()
    found = harness.inspect(model, input_shape=(5, 4))
    assert found.parameters == sum(parameter.numel() for parameter in model.parameters())
    assert [layer.macs for layer in found.layers] == [5 * 32 * 12, 5 * 4 * 64 + 2 * 25 * 8, 0, 5 * 24]
    assert found.layers[2].sources == [0, 1]


def test_a_depth_mismatch_names_the_layer_and_both_depths():
    with pytest.raises(InputError, match="layer 1 has filters of depth 6, but its input has depth 4"):
        harness.inspect(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(6, 2, 3)), input_shape="3,8,8")
