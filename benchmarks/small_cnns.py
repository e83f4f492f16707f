"""Small CNNs, each trained for a few seconds. No rewrite was designed on any but `separable`."""

import numpy as np
import torch
from PIL import Image
from torch import nn

EPOCHS = 8


def lenet():
    return nn.Sequential(
        *(
            nn.Conv2d(1, 6, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def unit(inputs, outputs, size=3, stride=1, groups=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(
        outputs
    )


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(*unit(width, width), nn.ReLU(), *unit(width, width))

    def forward(self, x):
        return (x + self.body(x)).relu()


def residual():
    stages = [
        m
        for i, o, s in ((3, 16, 1), (16, 32, 2), (32, 64, 2))
        for m in (*unit(i, o, 3, s), nn.ReLU(), Residual(o))
    ]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 4))


def separable():
    blocks = [
        module
        for i, o, s in ((24, 48, 1), (48, 96, 2), (96, 96, 1), (96, 192, 2))
        for module in (*unit(i, i, 3, s, i), nn.ReLU6(), *unit(i, o, 1), nn.ReLU6())
    ]
    return nn.Sequential(
        *unit(3, 24, 3, 2), nn.ReLU6(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, 4)
    )


def strided():
    layers = [
        m
        for i, o, k, s in ((3, 12, 7, 2), (12, 20, 5, 2), (20, 40, 3, 1))
        for m in (*unit(i, o, k, s), nn.ReLU())
    ]
    return nn.Sequential(
        *layers, nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(40 * 25, 50), nn.ReLU(), nn.Linear(50, 4)
    )


def digits(data, side):
    rows = torch.tensor(np.loadtxt(data / "optdigits/optdigits.tra", delimiter=","))
    return nn.functional.interpolate(
        rows[:, :64].view(-1, 1, 8, 8).float() / 16, side, mode="bilinear"
    ), rows[:, 64].long()


def scenes(data, side):
    files = sorted(data.glob("scenes/*/*.jpg"))
    pixels = np.stack([Image.open(file).resize((side, side)) for file in files]).transpose(0, 3, 1, 2)
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return torch.tensor(pixels / 64 - 1.5).float().contiguous(), torch.tensor(labels)


NETWORKS = {
    "lenet": (lenet, digits, 28),
    "residual": (residual, scenes, 32),
    "strided": (strided, scenes, 48),
    "separable": (separable, scenes, 64),
}


def trained(name, data):
    """The model, and its options: it trains on half of the samples, and is tuned on the other half."""
    build, read, side = NETWORKS[name]
    torch.manual_seed(0)
    (inputs, labels), model = read(data, side), build()
    optimizer, steps = torch.optim.AdamW(model.parameters()), EPOCHS * len(inputs) // 64
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=steps + 1)
    for rows in 2 * torch.randint(len(inputs) // 2, (steps, 32)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.eval(), {"data": (inputs[1::2], labels[1::2])}
