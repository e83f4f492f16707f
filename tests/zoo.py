"""Ten small models that differ as real ones do, each with data as its user would bring it."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

RANDOM = np.random.default_rng(0)
COUNT = 120


def floats(*shape):
    return RANDOM.standard_normal((COUNT, *shape))


class Audio(nn.Sequential):
    data = staticmethod(lambda: {"waveform": floats(1, 800)})

    def __init__(self):
        layers = [
            nn.Conv1d(1, 16, 40, 8),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            nn.MaxPool1d(4),
            nn.Conv1d(16, 32, 3),
            nn.ReLU(),
        ]
        super().__init__(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 5))


class Depthwise(nn.Module):
    data = staticmethod(lambda: {"x": floats(24, 24, 3)})

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.Hardswish())
        self.expand = nn.Sequential(
            nn.Conv2d(16, 48, 1), nn.ReLU6(), nn.Conv2d(48, 48, 3, padding=1, groups=48), nn.ReLU6()
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(48, 48, 1), nn.Sigmoid())
        self.project, self.head = nn.Conv2d(48, 16, 1), nn.Linear(16, 7)

    def forward(self, x):
        x = self.stem(x)
        wide = self.expand(x)
        return self.head((x + self.project(wide * self.gate(wide))).mean((2, 3)))


class Recurrent(nn.Module):
    data = staticmethod(lambda: {"tokens": RANDOM.integers(0, 50, (COUNT, 12))})

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 16), nn.Linear(48, 3)
        self.lstm = nn.LSTM(16, 24, num_layers=2, batch_first=True, bidirectional=True, dropout=0.1)

    def forward(self, tokens):
        _, (hidden, _) = self.lstm(self.table(tokens))
        return self.head(torch.cat([hidden[-2], hidden[-1]], 1))


class Forecaster(nn.Module):
    data = staticmethod(lambda: {"history": floats(20, 4)})

    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 32, batch_first=True), nn.Linear(32, 1)

    def forward(self, history):
        return self.head(self.gru(history)[0][:, -1]).squeeze()


class UNet(nn.Module):
    data = staticmethod(lambda: {"image": floats(1, 16, 16)})

    def __init__(self):
        super().__init__()
        self.down, self.middle = nn.Conv2d(1, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.up, self.out = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(32, 3, 3, padding=1)

    def forward(self, image):
        skip = self.down(image).relu()
        low = self.middle(functional.max_pool2d(skip, 2)).relu()
        return self.out(torch.cat([skip, self.up(low), functional.interpolate(low, scale_factor=2)], 1))


class Detector(nn.Module):
    data = staticmethod(lambda: {"images": floats(3, 32, 32)})

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1), nn.SiLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.LeakyReLU(0.1)
        )
        self.head = nn.Conv2d(32, 2 * 7, 1)

    def forward(self, images):
        cells = self.head(self.body(images)).permute(0, 2, 3, 1).reshape(images.size(0), -1, 7)
        return {"boxes": 32 * cells[..., :4].sigmoid(), "scores": cells[..., 4:]}


class Tabular(nn.Module):
    data = staticmethod(lambda: {"categories": RANDOM.integers(0, 9, (COUNT, 3)), "numbers": floats(5)})

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(9, 4) for _ in range(3))
        self.layers = nn.Sequential(
            nn.Linear(17, 64), nn.ReLU(), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 1)
        )

    def forward(self, categories, numbers):
        embedded = [table(categories[:, column]) for column, table in enumerate(self.tables)]
        return self.layers(torch.cat([*embedded, numbers], 1))


class Encoder(nn.Module):
    data = staticmethod(
        lambda: {
            "ids": RANDOM.integers(0, 50, (COUNT, 10)),
            "padding": np.arange(10) > RANDOM.integers(2, 10, (COUNT, 1)),
        }
    )

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 32), nn.Linear(32, 4)
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2)

    def forward(self, ids, padding):
        return self.head(self.layers(self.table(ids), src_key_padding_mask=padding)[:, 0])


class Autoencoder(nn.Module):
    data = staticmethod(lambda: {"x": floats(1, 12, 12)})

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(1, 8, 3, 2, 1, padding_mode="reflect"), nn.GroupNorm(2, 8)
        self.code, self.decode = nn.Linear(288, 16), nn.Linear(16, 144)

    def forward(self, x):
        code = self.code(functional.gelu(self.norm(self.conv(x))).view(x.shape[0], -1))
        return self.decode(code).view(-1, 4, 6, 6).tanh(), functional.normalize(code)


class Siamese(nn.Module):
    data = staticmethod(lambda: {"left": floats(2, 4, 6, 6), "right": floats(2, 4, 6, 6)})

    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Conv3d(2, 8, 3), nn.PReLU(), nn.Flatten(), nn.Linear(256, 16))

    def forward(self, left, right):
        return functional.cosine_similarity(self.tower(left), self.tower(right))
