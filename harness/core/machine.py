"""Facts about this machine, and the share of it that this process may use."""

import contextlib
import functools
import math
import os
import platform
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path

import cpuinfo
import psutil

INSTRUCTION_SETS = (
    "avx2", "fma", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16",
)  # fmt: skip
LIBRARIES = (
    "harness", "torch", "onnx", "onnxscript", "onnxruntime", "numpy", "pillow",
    "tokenizers", "transformers", "timm", "openvino", "nncf", "torchao",
)  # fmt: skip
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
DEVICES, CPU_TABLE = Path("/sys/devices"), Path("/proc/cpuinfo")
OF_ONE_KIND = 0.9  # favoured cores have a few percent more capacity than their like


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


def _listed_cores(path: Path) -> list[int]:
    """From a list such as 0-3,8."""
    spans = [part.split("-") for word in _words(path) for part in word.split(",")]
    return [core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)]


def _efficiency_cores(cores: Collection[int]) -> set[int]:
    """Intel lists them. Elsewhere the scheduler knows each core's capacity."""
    capacities = {core: int(*_words(DEVICES / f"system/cpu/cpu{core}/cpu_capacity")) for core in cores}
    weaker = {core for core in cores if capacities[core] < OF_ONE_KIND * max(capacities.values())}
    return set(_listed_cores(DEVICES / "cpu_atom/cpus")).intersection(cores) or weaker


def allowed_cores() -> list[int]:
    """The affinity mask: performance cores, then efficiency cores, then second hyperthreads."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))
    cores = os.sched_getaffinity(0)
    slower = _efficiency_cores(cores)

    def is_second_thread(core: int) -> bool:
        siblings = _listed_cores(DEVICES / f"system/cpu/cpu{core}/topology/thread_siblings_list")
        return any(sibling in cores and sibling < core for sibling in siblings)

    return sorted(cores, key=lambda core: (is_second_thread(core), core in slower, core))


def cores_of_one_kind() -> list[int]:
    """Those that one thread is timed on."""
    cores = allowed_cores()
    slower = _efficiency_cores(cores)
    return [core for core in cores if core not in slower] or cores


def kind_of_core() -> str | None:
    cores = allowed_cores()
    slower = _efficiency_cores(cores)
    return None if not slower else "efficiency" if len(slower) == len(cores) else "performance"


def usable_cores() -> int:
    count = len(allowed_cores())
    for folder in _cgroup_folders("cpu"):
        in_version_1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        quota = _words(folder / "cpu.max") or in_version_1
        if len(quota) == 2 and quota[0].isdigit():
            count = min(count, max(1, math.floor(int(quota[0]) / int(quota[1]))))
    return count


def _memory_in_use(cgroup: Path) -> int:
    """Cached files do not count, since they make way."""
    used = _words(cgroup / "memory.current") or _words(cgroup / "memory.usage_in_bytes")
    words = _words(cgroup / "memory.stat")
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    kinds = ("active_file", "inactive_file")
    cached = sum(counts.get(f"total_{kind}", counts.get(kind, 0)) for kind in kinds)
    return max(int(*used) - cached, 0)


def available_memory() -> int:
    available = int(psutil.virtual_memory().available)
    for folder in _cgroup_folders("memory"):
        for limit in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes"):
            if limit.isdigit():
                available = min(available, max(int(limit) - _memory_in_use(folder), 0))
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
    first = CPU_TABLE.read_text().split("\n\n")[0] if CPU_TABLE.exists() else ""
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in first.splitlines())}
    if "cpu family" in facts:  # x86, where cloud hosts give several generations one name
        name = f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
        return name, frozenset(facts["flags"].split())
    info = cpuinfo.get_cpu_info()
    flags = [flag.replace("avx512vnni", "avx512_vnni") for flag in info.get("flags", [])]
    return info.get("brand_raw") or platform.machine(), frozenset(flags)
