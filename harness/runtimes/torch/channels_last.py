"""The module with its weights and feature maps stored channels last."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from harness.core import Unavailable
from harness.runtimes.base import Runner, Target
from harness.runtimes.torch import eager
from harness.runtimes.torch.loading.modules import load_network


def _converted(given: Any) -> Any:
    if not isinstance(given, torch.Tensor):
        return tree_map_only(torch.Tensor, _converted, given)
    return given.contiguous(memory_format=torch.channels_last) if given.ndim == 4 else given


@eager.on_threads
def load(target: Target) -> Runner:
    assert target.module is not None
    network = load_network(target.module)
    module: Any = network.module
    filters = [parameter for parameter in module.parameters() if parameter.ndim == 4]
    if not filters:
        raise Unavailable("the model has no 2-D convolution, so there is no layout to change")
    for parameter in filters:
        # `to`, unlike `contiguous`, also restrides one-channel filters, which fit both layouts.
        parameter.data = parameter.data.to(memory_format=torch.channels_last)

    def forward(*args: torch.Tensor, **kwargs: torch.Tensor) -> Any:  # the conversion is timed too
        try:
            return module(*map(_converted, args), **{name: _converted(t) for name, t in kwargs.items()})
        except RuntimeError as error:
            if "view size is not compatible" in str(error):
                raise Unavailable("the model calls view() on a feature map; reshape() would work") from None
            raise

    return eager.runner(network, forward)
