"""Copies a module that was given in Python to a file, for the workers."""

import marshal
import sys
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import cloudpickle

from harness.core import InputError, describe
from harness.runtimes.base import ModuleSource

REPEATABLE = 2  # the bytes of marshal's later versions depend on reference counts


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle drops the file name of code, without which no line can be named or scripted."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value, REPEATABLE),)
        return super().reducer_override(value)


def hand_over(module: Any, scratch: Path) -> ModuleSource:
    """Workers get a copy, so the caller's module is never touched."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be an nn.Module or a name, not {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)
    path = scratch / "module.pt"
    # A module loaded from a path cannot be imported by name in another process.
    homes = {sys.modules.get(type(part).__module__) for part in module.modules()}
    by_value = [home for home in homes if home and home.__name__ != "__main__" and not _importable(home)]
    try:
        if isinstance(module, torch.jit.ScriptModule):
            module.save(str(path))
            return ModuleSource("torchscript", str(path))
        for home in by_value:
            cloudpickle.register_pickle_by_value(home)
        torch.save(module, path, pickle_module=SimpleNamespace(__name__="cloudpickle", Pickler=_Pickler))
    except Exception as error:
        raise InputError(f"the module cannot be copied to a worker process: {describe(error)}") from error
    finally:
        for home in by_value:
            if home.__name__ in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.unregister_pickle_by_value(home)
    return ModuleSource("pickle", str(path))


def _importable(module: Any) -> bool:
    top = module.__name__.partition(".")[0]
    return any(finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
