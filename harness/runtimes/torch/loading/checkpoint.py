"""Reads a checkpoint's tensors and plain values. No class or function that the file names is ever imported.

PyTorch's own `weights_only` reader refuses a file for any object beside the weights, and pickle protocol 4.
"""

import collections
import pickle
import tarfile
import types
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from harness.core import InputError, describe
from harness.runtimes.torch.loading.shards import is_index, shard_files

SAVE_THE_WEIGHTS = "Save the weights alone: torch.save(model.state_dict(), FILE)"
TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
# Nothing is ever called, but a file that tries to call into these is no ordinary checkpoint.
SYSTEM_MODULES = ("os", "posix", "nt", "sys", "subprocess", "socket", "shutil", "runpy", "importlib", "pty")
BUILTIN_MODULES = ("builtins", "__builtin__", "io", "_io")
SYSTEM_BUILTINS = ("eval", "exec", "execfile", "compile", "open", "print", "__import__")


class Unread:
    """Stands for an object that is not loaded. It takes whatever the file would put into that object."""

    origin = ""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.entries: dict[Any, Any] = {}

    def __new__(cls, *_: Any, **__: Any) -> Unread:
        unread = super().__new__(cls)
        unread.entries = {}  # pickle often skips __init__
        return unread

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def _ignore(self, *_: Any) -> None:
        pass

    __setstate__ = __call__ = append = extend = add = _ignore


def _stand_in(module: str, name: str, path: Path) -> type:
    members: dict[str, Any] = {"origin": f"{module}.{name}"}

    def refuse(*_: Any, **__: Any) -> None:
        raise InputError(
            f"{path} needs arbitrary unpickling ({module}.{name}), which could run code. {SAVE_THE_WEIGHTS}"
        )

    if module.partition(".")[0] in SYSTEM_MODULES or (module in BUILTIN_MODULES and name in SYSTEM_BUILTINS):
        members["__init__"] = refuse
    return type("Unread", (Unread,), members)


def _tensor_part(module: str, name: str) -> Any:
    """Each function is a fresh wrapper, since a pickle can set attributes on whatever it is handed."""
    if module == "torch._utils" and name in TENSOR_BUILDERS:
        return lambda *arguments: getattr(torch._utils, name)(*arguments)
    if module == "torch._utils" and name.startswith("_rebuild_parameter"):
        return lambda data, *_: data
    if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
        return lambda build, _kind, arguments, _state: build(*arguments)
    if module == "torch" and isinstance(vars(torch).get(name), torch.dtype | torch.qscheme):
        return vars(torch)[name]
    plain = {("collections", "OrderedDict"): collections.OrderedDict, ("torch", "Size"): torch.Size}
    return plain.get((module, name))


def _pickle_module(path: Path) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = _tensor_part(module, name)
            return _stand_in(module, name, path) if found is None else found

    def load(file: Any, **settings: Any) -> Any:
        return Unpickler(file, **settings).load()

    return types.SimpleNamespace(__name__="tensors only", Unpickler=Unpickler, load=load)


def _load_pickled(path: Path) -> Any:
    # torch.load would hand these two kinds to readers that do run code, or write files.
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                    raise InputError(f"{path} is a TorchScript model; give it as MODEL, and not as --weights")
        elif tarfile.is_tarfile(path):
            raise InputError(f"{path} is a tar archive; unpack it, and give the checkpoint inside")
    return torch.load(path, map_location="cpu", weights_only=False, pickle_module=_pickle_module(path))


def read_checkpoint(path: Path) -> Any:
    if not is_index(path):
        return _read_file(path)
    tensors: dict[str, Any] = {}
    for shard in shard_files(path):
        if not isinstance(content := _read_file(shard), dict):
            raise InputError(f"{shard}, a shard of {path.name}, holds no state dict")
        tensors |= content
    return tensors


def _read_file(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        return _load_pickled(path)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle raises any kind
        raise InputError(f"{path} is cut off, damaged or not a checkpoint ({describe(error, 120)})") from None
