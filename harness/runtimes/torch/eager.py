"""The module itself, in inference mode."""

import dataclasses
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from harness.core import Arrays, Attempt, VariantError, describe
from harness.runtimes.base import Runner, Target
from harness.runtimes.torch.loading.modules import load_network, shared_network
from harness.runtimes.torch.loading.network import Network, named_outputs, to_tensors


def on_threads(load: Callable[[Target], Runner]) -> Callable[[Target, int], Runner]:
    """Sets the thread count before loading. A spare thread that loading started would spin in timed calls."""

    def loader(target: Target, threads: int) -> Runner:
        torch.set_num_threads(threads)
        return load(target)

    return loader


def runner(network: Network, function: Callable[..., Any] | None = None) -> Runner:
    """Calls the network, or a function that stands in for it."""

    def bind(feed: Arrays) -> Callable[[], Any]:
        args, kwargs = network.arguments(to_tensors(feed))
        return partial(network.module if function is None else function, *args, **kwargs)

    def read(result: Any) -> Arrays:
        outputs = named_outputs(result, dict.fromkeys(network.required))
        return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}

    return Runner(bind, read, torch.inference_mode)


def run_network(network: Network) -> Attempt:
    # Not inference mode: what a module caches there could not be exported afterwards.
    return dataclasses.replace(runner(network), context=torch.no_grad).attempt


@on_threads
def load(target: Target) -> Runner:
    assert target.module is not None
    return runner(load_network(target.module))


@on_threads
def load_for_probing(target: Target) -> Runner:
    """As `load`, with errors that name the layer."""
    assert target.module is not None
    network = shared_network(target.module)
    plain = runner(network)

    def call(feed: Arrays) -> Any:
        try:
            return plain.bind(feed)()
        except Exception as error:
            raise VariantError(_blame(network.module, error)) from None

    return dataclasses.replace(plain, bind=lambda feed: partial(call, feed), context=torch.no_grad)


def _blame(model: torch.nn.Module, error: Exception) -> str:
    names = {id(module): name for name, module in model.named_modules() if name}
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        layer, given = frame.f_locals.get("self"), frame.f_locals.get("input")
        if id(layer) not in names:
            continue
        if isinstance(layer, torch.nn.modules.conv._ConvNd) and isinstance(given, torch.Tensor):
            depth = given.shape[1] if given.ndim == layer.weight.ndim else layer.in_channels
            if depth != layer.in_channels:
                name, wanted = names[id(layer)], layer.in_channels
                return f"layer {name} has filters of depth {wanted}, but its input has depth {depth}"
        return f"in layer {names[id(layer)]}: {describe(error)}"
    return describe(error)
