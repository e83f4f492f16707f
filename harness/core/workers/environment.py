"""The environment of a worker. A shell's or a cluster's settings would favour one runtime or another."""

import os
import re

# Allocators, thread pools, kernel libraries and the interpreter's own checks.
TUNING = re.compile(
    r"(MALLOC|TCMALLOC|MIMALLOC|THP_MEM|OMP|GOMP|KMP|TBB|MKL|MKLDNN|OPENBLAS|DNNL|ONEDNN|FBGEMM|ATEN)_.*"
    r"|GLIBC_TUNABLES|LRU_CACHE_CAPACITY|PYTHON(MALLOC|TRACEMALLOC|DEVMODE)"
)
PRELOADED_TO_TUNE = re.compile(r"[^\s:]*lib\w*(malloc|omp)[^\s:/]*(?=[\s:]|$)")
# glibc would hand each large tensor back to the kernel, and a worker that is not timed would
# spend its time on page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def known_environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not TUNING.fullmatch(name)}
    if "LD_PRELOAD" in environment:  # other libraries may be needed to run at all
        environment["LD_PRELOAD"] = PRELOADED_TO_TUNE.sub("", environment["LD_PRELOAD"])
    return environment


def settings_left_out() -> list[str]:
    return sorted(name for name, _ in os.environ.items() - known_environment().items())
