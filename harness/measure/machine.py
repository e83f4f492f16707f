"""Facts about this machine, and the share of it that this process may use."""

import contextlib
import functools
import math
import os
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import cpuinfo
import psutil

from harness.records.results import Machine

INSTRUCTION_SETS = (
    "avx2",
    "fma",
    "avx512f",
    "avx_vnni",
    "avx512_vnni",
    "avx512_bf16",
    "amx_int8",
    "amx_bf16",
)
LIBRARIES = (
    "harness", "torch", "onnx", "onnxscript", "onnxruntime", "numpy", "pillow",
    "transformers", "openvino", "nncf", "torchao",
)  # fmt: skip
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroups and their parents, in version 1 and 2: any of them can set a limit."""
    for line in _words(OWN_CGROUPS):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            for folder in (relative, *relative.parents):
                yield CGROUP_ROOT / controllers / folder


def allowed_cores() -> list[int]:
    """The affinity mask, with distinct physical cores before their hyperthreads."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))

    def is_second_thread(core: int) -> bool:
        siblings = _words(Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"))
        return bool(siblings) and siblings[0].replace("-", ",").split(",")[0] != str(core)

    return sorted(os.sched_getaffinity(0), key=lambda core: (is_second_thread(core), core))


def usable_cores() -> int:
    count = len(allowed_cores())
    for folder in _cgroup_folders("cpu"):
        quota = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            count = min(count, max(1, math.floor(int(quota[0]) / int(quota[1]))))
    return count


def available_memory() -> int:
    available = int(psutil.virtual_memory().available)
    for folder in _cgroup_folders("memory"):
        for limit in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes"):
            if limit.isdigit():
                available = min(available, int(limit))
    return available


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


@functools.cache
def processor() -> tuple[str, frozenset[str]]:
    """The CPU's name and flags."""
    # py-cpuinfo takes a second to read what Linux gives at once.
    if (table := Path("/proc/cpuinfo")).exists():
        lines = [line.partition(":") for line in table.read_text().split("\n\n")[0].splitlines()]
        facts = {key.strip(): value.strip() for key, _, value in lines}
        # Cloud hosts give several generations one name.
        name = f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"
        return name, frozenset(facts.get("flags", "").split())
    info = cpuinfo.get_cpu_info()
    flags = [flag.replace("avx512vnni", "avx512_vnni") for flag in info.get("flags", [])]
    return info.get("brand_raw", platform.machine()), frozenset(flags)


def describe_machine() -> Machine:
    name, flags = processor()
    return Machine(
        cpu=name,
        instruction_sets=[flag for flag in INSTRUCTION_SETS if flag in flags],
        usable_cores=usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
        versions=versions(),
    )
