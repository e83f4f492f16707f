"""Session options that can make a file faster. The loader and the report's code both read them here."""

from typing import Any

from harness.runtimes.base import BIND_BUFFERS, CallOption

# A name with a dot is an entry of the session's configuration, and any other an attribute of its options.
SETTINGS: dict[CallOption, dict[str, Any]] = {
    BIND_BUFFERS: {},
    CallOption("one-thread", "use one thread alone", needs_threads=True, saves_overhead=True): {
        "intra_op_num_threads": 1
    },
    CallOption("small-tasks", "share work between threads in smaller parts", needs_threads=True): {
        "session.dynamic_block_base": "4"
    },
    CallOption("no-memory-pattern", "reuse memory as it is freed, with no plan", saves_overhead=True): {
        "enable_mem_pattern": False
    },
    CallOption("no-arena", "allocate without the arena", saves_overhead=True): {
        "enable_cpu_mem_arena": False
    },
}


def session_settings(call: tuple[str, ...], threads: int) -> dict[str, Any]:
    chosen = (settings for option, settings in SETTINGS.items() if option.name in call)
    return {"intra_op_num_threads": threads} | {name: each[name] for each in chosen for name in each}
