"""Reads the facts of a PyTorch module. Runs in a worker."""

import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

import torch

from harness.core.storage import file_hash
from harness.inputs.sources.declared import Declared, declared_inputs
from harness.inputs.sources.facts import Facts, InputSpec
from harness.inputs.sources.hub_facts import add_facts, add_image_size
from harness.inputs.sources.processors import read_processors
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.modules import shared_network
from harness.runtimes.torch.loading.network import Network
from harness.runtimes.torch.loading.user_code import is_library


def read_facts(source: ModuleSource, prompt: str | None = None) -> Facts:
    network = shared_network(source)
    inputs = [InputSpec(name) for name in network.required]
    facts = Facts(inputs + [InputSpec(name, required=False) for name in network.optional])
    facts.takes_containers = network.program is None
    if network.program is not None:
        _add_program_facts(facts, network)
    if type(network.module).__module__.startswith("transformers."):
        _add_hub_facts(facts, network.module, prompt)
    digest = hashlib.sha256()
    stored = network.module.state_dict()
    for key, value in (_unstored_tensors(network.module) | stored).items():
        if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            tensor = (value.dequantize() if value.is_quantized else value).detach().to_dense()
            digest.update(key.encode())
            digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
            facts.weight_bytes += tensor.nbytes if key in stored else 0
    for part in _code(source, network):
        digest.update(part.encode())
    facts.fingerprint = digest.hexdigest()
    return facts


def _add_hub_facts(facts: Facts, model: Any, prompt: str | None) -> None:
    add_facts(facts, model)
    if place := model.config.name_or_path:
        facts.processors = read_processors(place, prompt, model.config, model.main_input_name)
    if not (facts.processors and facts.processors.takes_pictures):
        add_image_size(facts, model.config)


def _unstored_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Buffers that are not persistent, and plain attributes."""
    parts = module.named_modules()
    attributes = {
        f"{path}.{n}": x for path, part in parts for n, x in vars(part).items() if torch.is_tensor(x)
    }
    return dict(module.named_buffers()) | attributes


def _is_setting(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_setting, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return isinstance(value, bool | int | float | str | None)


def _add_program_facts(facts: Facts, network: Network) -> None:
    examples = {node.name: node.meta.get("val") for node in network.program.graph.nodes}
    declared = {
        name: Declared(
            str(examples[name].dtype).removeprefix("torch."),
            tuple(size if isinstance(size, int) else str(size) for size in examples[name].shape),
        )
        for name in network.required
    }
    facts.inputs, facts.fixed_batch = declared_inputs(declared)


@functools.cache  # once for each model: what this worker imports later, to train it, is no part of it
def _file_hashes(location: str, homes: frozenset[str]) -> list[str]:
    """Of the files that define its layers, and of every imported file that is not part of a library."""
    modules = list(sys.modules.items())
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in modules}
    own = [f for name, f in files.items() if isinstance(f, str) and (name in homes or not is_library(f))]
    return sorted(file_hash(path) for path in map(Path, own) if path.is_file())


def _code(source: ModuleSource, network: Network) -> list[str]:
    """All that decides what the module computes, beside its weights."""
    if source.form in ("program", "torchscript"):
        return [file_hash(Path(source.location))]
    settings = [
        f"{type(part).__qualname__}.{name}={value!r}"
        for part in network.module.modules()
        for name, value in sorted(vars(part).items())
        if not name.startswith("_") and _is_setting(value)
    ]
    if source.form == "hub":
        return [*settings, network.module.config.to_json_string()]  # type: ignore[union-attr, operator]
    homes = {type(part).__module__ for part in network.module.modules()}
    # A class that was sent by value has no file, so its methods' own code stands in.
    methods = [
        repr((code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, int | float | str)]))
        for kind in sorted({type(part) for part in network.module.modules()}, key=lambda k: k.__qualname__)
        for member in vars(kind).values()
        if (code := getattr(member, "__code__", None))
    ]
    return [
        *settings,
        *filter(None, [source.arguments]),
        *methods,
        *_file_hashes(source.location, frozenset(homes)),
    ]
