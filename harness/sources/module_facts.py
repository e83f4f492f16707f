"""Reads the facts of a PyTorch module. Runs in a worker."""

import hashlib
import importlib
import re
import sys
import sysconfig
from pathlib import Path

import torch

from harness.sources.facts import Facts, InputSpec
from harness.sources.modules import Network, shared_network
from harness.sources.source import ModuleSource
from harness.storage import file_hash

HARNESS_FOLDER = Path(__file__).parents[1]


def read_facts(source: ModuleSource) -> Facts:
    network = shared_network(source)
    inputs = [InputSpec(name) for name in network.required]
    facts = Facts(inputs + [InputSpec(name, required=False) for name in network.optional])
    if network.program is not None:
        _add_program_facts(facts, network)
    if type(network.module).__module__.startswith("transformers."):
        importlib.import_module("harness.sources.hub_model").add_facts(facts, network.module)
    digest = hashlib.sha256()
    for key, value in network.module.state_dict().items():
        if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            tensor = value.dequantize() if value.is_quantized else value
            digest.update(key.encode())
            digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
            facts.weight_bytes += tensor.nbytes
    for part in _code(source, network):
        digest.update(part.encode())
    facts.fingerprint = digest.hexdigest()
    return facts


def _add_program_facts(facts: Facts, network: Network) -> None:
    examples = {node.name: node.meta.get("val") for node in network.program.graph.nodes}
    facts.inputs = []
    for name in network.required:
        batch, *sizes = (size if isinstance(size, int) else str(size) for size in examples[name].shape)
        facts.inputs.append(InputSpec(name, str(examples[name].dtype).removeprefix("torch."), tuple(sizes)))
        facts.fixed_batch = batch if isinstance(batch, int) else None


def _code(source: ModuleSource, network: Network) -> list[str]:
    """All that decides what the module computes, beside its weights."""
    if source.form in ("program", "torchscript"):
        return [file_hash(Path(source.location))]
    settings = [
        f"{type(part).__qualname__}.{name}={value!r}"
        for part in network.module.modules()
        for name, value in sorted(vars(part).items())
        if isinstance(value, bool | int | float | str | tuple) and not name.startswith("_")
    ]
    if source.form == "hub":
        return [*settings, network.module.config.to_json_string()]  # type: ignore[union-attr, operator]
    homes = {type(part).__module__ for part in network.module.modules()}
    libraries = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")] + [
        HARNESS_FOLDER
    ]
    files = sorted(
        Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and (name in homes or not file.startswith(tuple(f"{folder}/" for folder in libraries)))
    )
    # A class that was sent by value has no file, so its methods' own code stands in.
    methods = [
        repr((code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, int | float | str)]))
        for kind in sorted({type(part) for part in network.module.modules()}, key=lambda k: k.__qualname__)
        for member in vars(kind).values()
        if (code := getattr(member, "__code__", None))
    ]
    described = [re.sub(r" at 0x\w+", "", setting) for setting in settings]
    return [*described, *methods, *(file_hash(file) for file in files if file.is_file())]
