"""Builds a PyTorch module from its source, and calls it with named arrays. Runs in workers."""

import dataclasses
import functools
import importlib
import inspect
import operator
import random
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.errors import HarnessError, InputError, describe
from harness.sources.source import ModuleSource
from harness.sources.weights import load_weights

Tensors = dict[str, torch.Tensor]


@dataclasses.dataclass
class Network:
    """A module in eval mode, and how to call it."""

    module: torch.nn.Module
    required: list[str]  # empty where `forward` takes only *args
    optional: list[str]
    positional: int  # how many of the required ones go by position
    program: Any = None  # the ExportedProgram of a .pt2 file

    def arguments(self, tensors: Tensors) -> tuple[tuple[torch.Tensor, ...], Tensors]:
        by_position = self.required[: self.positional] if self.required or self.optional else list(tensors)
        return (
            tuple(tensors[name] for name in by_position),
            {name: tensor for name, tensor in tensors.items() if name not in by_position},
        )

    def __call__(self, tensors: Tensors) -> Tensors:
        args, kwargs = self.arguments(tensors)
        return named_outputs(self.module(*args, **kwargs), tensors)


class Flat(torch.nn.Module):
    """The network as exporters want it: tensors in by position, and a tensor or a tuple of them out."""

    def __init__(self, network: Network, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.network, self.input_names = network.module, network, input_names
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> Any:
        tensors = dict(zip(self.input_names, inputs, strict=True))
        args, kwargs = self.network.arguments(tensors)
        outputs = tuple(named_outputs(self.model(*args, **kwargs), tensors).values())
        return outputs[0] if len(outputs) == 1 else outputs


def to_tensors(feed: Mapping[str, Any]) -> Tensors:
    return {
        name: torch.from_numpy(np.require(array, requirements=["C", "W"])) for name, array in feed.items()
    }


def named_outputs(result: Any, inputs: Mapping[str, Any] | None = None) -> Tensors:
    """Each tensor in a result under its own name, which no input has."""
    outputs = dict(_walk(result, ""))
    return {f"{name}_out" if name in (inputs or ()) else name: tensor for name, tensor in outputs.items()}


def _walk(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor | torch.fx.Proxy):  # the latter while PyTorch's quantizer traces
        yield name or "output", value
        return
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif dataclasses.is_dataclass(value):
        parts = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | list):
        parts = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
        name = name or ("" if hasattr(value, "_fields") else "output")
    else:
        return
    for key, part in parts:
        yield from _walk(part, f"{name}_{key}" if name else str(key))


@functools.lru_cache(maxsize=1)
def shared_network(source: ModuleSource) -> Network:
    """One copy for all the steps in a worker that leave it unchanged."""
    return load_network(source)


def load_network(source: ModuleSource) -> Network:
    # Every worker has to build the same weights, where no file gives them.
    random.seed(source.seed)
    np.random.seed(source.seed)
    torch.manual_seed(source.seed)
    try:
        network = _LOADERS[source.form](source.location)
    except HarnessError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{source.location} cannot be loaded: {describe(error)}") from error
    if source.weights:
        load_weights(network.module, source.weights)
    network.module.eval()
    return network


def _network(module: Any, origin: str) -> Network:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{origin} gave a {type(module).__name__}, not an nn.Module")
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, torch.nn.DataParallel):
        module = module.module
    if type(module).__module__.startswith("transformers.") and hasattr(module, "config"):
        module.config.use_cache = False
    parameters = [
        parameter
        for parameter in inspect.signature(module.forward).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    return Network(
        module.cpu().float(),
        [parameter.name for parameter in required],
        [parameter.name for parameter in parameters if parameter.default is not parameter.empty],
        sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in required),
    )


def _import_file(path: Path) -> Any:
    """As a member of its package, if it is in one, so that relative imports work too."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    sys.path[:0] = [str(root), *([str(path.parent)] if root != path.parent else [])]
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) == str(path):
        return sys.modules[name]
    if root != path.parent:
        return importlib.import_module(name)
    name = f"user_{name}" if name in sys.modules or "." in name else name
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _from_python(location: str) -> Network:
    place, _, attribute = location.rpartition(":")
    sys.dont_write_bytecode = True  # nothing is written beside an input
    sys.path.append(str(Path.cwd()))
    home = _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    try:
        found = operator.attrgetter(attribute)(home)
    except AttributeError:
        own = [
            name for name, value in vars(home).items() if getattr(value, "__module__", "") == home.__name__
        ]
        raise InputError(f"{place} has no {attribute!r}; it defines {', '.join(own) or 'nothing'}") from None
    return _network(found if isinstance(found, torch.nn.Module) else found(), location)


def _from_pickle(location: str) -> Network:
    # Written by this run, from the caller's own live module.
    return _network(torch.load(location, map_location="cpu", weights_only=False), "the module")


def _from_torchscript(location: str) -> Network:
    module = torch.jit.load(location, map_location="cpu")
    _, *parameters = module.forward.schema.arguments
    required = [parameter.name for parameter in parameters if not parameter.has_default_value()]
    optional = [parameter.name for parameter in parameters if parameter.has_default_value()]
    return Network(module, required, optional, len(required))


def _from_program(location: str) -> Network:
    with Path(location).open("rb") as file:
        program = torch.export.load(file)
    module: Any = program.module()
    module.train = module.eval = lambda mode=True: module  # an exported graph has one mode, and refuses both
    args, _ = program.call_spec.in_spec.children()
    names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    return Network(module, names, [], args.num_children, program)


def _from_hub(location: str) -> Network:
    return _network(importlib.import_module("harness.sources.hub_model").load(location), location)


_LOADERS = {
    "python": _from_python,
    "pickle": _from_pickle,
    "torchscript": _from_torchscript,
    "program": _from_program,
    "hub": _from_hub,
}
