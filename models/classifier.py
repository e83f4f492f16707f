"""What the built-in networks share."""

import torch
from torch import nn

try:
    from torch.ao.quantization import DeQuantStub, QuantStub
except ImportError:  # deprecated; without it only `torch-int8` is lost
    DeQuantStub = QuantStub = nn.Identity  # type: ignore[misc, assignment]


class Standardize(nn.Module):
    """The mean and deviation are buffers, so every checkpoint and exported file carries them."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("std", torch.ones(1, channels, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) / self.std


class Classifier(nn.Module):
    def __init__(self, channels: int, features: nn.Sequential, head: nn.Sequential) -> None:
        super().__init__()
        self.standardize = Standardize(channels)
        self.quantize = QuantStub()
        self.features, self.head = features, head
        self.dequantize = DeQuantStub()
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)

    def fit_scaling(self, mean: torch.Tensor, std: torch.Tensor) -> None:
        self.standardize.mean.copy_(mean.view_as(self.standardize.mean))
        self.standardize.std.copy_(std.view_as(self.standardize.std))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.dequantize(self.head(self.features(self.quantize(self.standardize(x)))))
