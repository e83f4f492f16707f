"""ForgeCNN: 8 × 8 grey digits, as raw counts from 0 to 16."""

from collections import OrderedDict

from torch import nn

from .classifier import Classifier


def _features() -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 16, 3, padding=1),
            relu1=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            conv2=nn.Conv2d(16, 32, 3, padding=1),
            relu2=nn.ReLU(),
        )
    )


class ForgeCNN(Classifier):
    def __init__(self) -> None:
        head = OrderedDict(
            flatten=nn.Flatten(), fc1=nn.Linear(512, 64), relu=nn.ReLU(), fc2=nn.Linear(64, 10)
        )
        super().__init__(1, _features(), nn.Sequential(head))


class ForgeCNNGap(Classifier):
    """Global average pooling in place of the first linear layer."""

    def __init__(self) -> None:
        head = OrderedDict(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(32, 10))
        super().__init__(1, _features(), nn.Sequential(head))
