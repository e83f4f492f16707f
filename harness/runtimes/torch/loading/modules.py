"""Builds a PyTorch module from its source. Runs in workers."""

import functools
import importlib
import inspect
import json
import operator
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.core import HarnessError, InputError, describe
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch import jit
from harness.runtimes.torch.loading.caches import Caches
from harness.runtimes.torch.loading.network import Network
from harness.runtimes.torch.loading.weights import load_weights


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
        network = _LOADERS[source.form](source)
    except HarnessError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{source.location} cannot be loaded: {describe(error)}") from error
    if source.weights:
        load_weights(network.module, source.weights, source.weights_key)
    network.module.eval()
    _still_quantizers(network.module)
    network.caches = Caches(network.module.modules())
    return network


def _still_quantizers(model: torch.nn.Module) -> None:
    """Those of quantization-aware training go on learning in eval mode, and stop an export even when off."""
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if not hasattr(child, "fake_quant_enabled") or isinstance(parent, torch.jit.ScriptModule):
                continue
            torch.ao.quantization.disable_observer(child)
            if not child.fake_quant_enabled:
                setattr(parent, name, torch.nn.Identity())


def _network(module: Any, origin: str) -> Network:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{origin} gave a {type(module).__name__}, not an nn.Module")
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, torch.nn.DataParallel):
        module = module.module
    if type(module).__module__.startswith("transformers.") and hasattr(module, "config"):
        module.config.use_cache = False
    declared = inspect.signature(module.forward).parameters.values()
    parameters = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    optional = [parameter.name for parameter in parameters if parameter.default is not parameter.empty]
    positional = sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in required)
    return Network(module.cpu().float(), [parameter.name for parameter in required], optional, positional)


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


def _built(found: Any, source: ModuleSource) -> Any:
    arguments = json.loads(source.arguments or "{}")
    if isinstance(found, torch.nn.Module):
        if arguments:
            raise InputError(f"--model-args: {source.location} is a module that is already built")
        return found
    try:
        inspect.signature(found).bind(**arguments)
    except TypeError as error:
        advice = """give its arguments with --model-args, as in '{"num_classes": 4}'"""
        raise InputError(f"{source.location} cannot be called: {error}; {advice}") from None
    return found(**arguments)


def _from_python(source: ModuleSource) -> Network:
    place, _, attribute = source.location.rpartition(":")
    sys.dont_write_bytecode = True  # nothing is written beside an input
    sys.path.append(str(Path.cwd()))
    home = _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    try:
        found = operator.attrgetter(attribute)(home)
    except AttributeError:
        own = [name for name, x in vars(home).items() if getattr(x, "__module__", "") == home.__name__]
        raise InputError(f"{place} has no {attribute!r}; it defines {', '.join(own) or 'nothing'}") from None
    return _network(_built(found, source), source.location)


def _from_pickle(source: ModuleSource) -> Network:
    # Written by this run, from the caller's own live module.
    return _network(torch.load(source.location, map_location="cpu", weights_only=False), "the module")


def _from_torchscript(source: ModuleSource) -> Network:
    module = jit.load(source.location, map_location="cpu")
    _, *parameters = module.forward.schema.arguments
    required = [parameter.name for parameter in parameters if not parameter.has_default_value()]
    optional = [parameter.name for parameter in parameters if parameter.has_default_value()]
    return Network(module, required, optional, len(required))


def _from_program(source: ModuleSource) -> Network:
    with Path(source.location).open("rb") as file:
        program = torch.export.load(file)
    module: Any = program.module()
    module.train = module.eval = lambda mode=True: module  # an exported graph has one mode, and refuses both
    names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    return Network(module, names, program=program)


def _from_hub(source: ModuleSource) -> Network:
    from harness.runtimes.torch.loading import hub_model  # transformers is optional

    return _network(hub_model.load(source), source.location)


_LOADERS = {
    "python": _from_python,
    "pickle": _from_pickle,
    "torchscript": _from_torchscript,
    "program": _from_program,
    "hub": _from_hub,
}
