"""SceneCNN: 256 × 256 RGB pictures from 0 to 1, as Sea, Forest, Urban or Field."""

from collections import OrderedDict

import torch
from torch import nn

from .classifier import Classifier


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(inputs, outputs, 3, padding=1),
            norm=nn.BatchNorm2d(outputs),
            relu=nn.ReLU(),
            pool=nn.MaxPool2d(2),
        )
    )


class SceneCNN(Classifier):
    def __init__(self) -> None:
        features = OrderedDict[str, nn.Module](
            block1=_block(3, 16), block2=_block(16, 32), block3=_block(32, 64)
        )
        head = OrderedDict(
            flatten=nn.Flatten(),
            fc1=nn.Linear(64 * 32 * 32, 256),
            relu1=nn.ReLU(),
            dropout=nn.Dropout(0.5),
            fc2=nn.Linear(256, 64),
            relu2=nn.ReLU(),
            fc3=nn.Linear(64, 4),
        )
        super().__init__(3, nn.Sequential(features), nn.Sequential(head))
        # What a scene is does not depend on where things are, so fc1 starts as an average over positions.
        by_channel = nn.init.kaiming_normal_(torch.empty(256, 64), nonlinearity="relu")
        self.get_parameter("head.fc1.weight").data = by_channel.repeat_interleave(32 * 32, 1) / (32 * 32)
