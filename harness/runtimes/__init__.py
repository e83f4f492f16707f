"""One file per runtime. A runtime loads a variant and returns a callable; it never times or judges."""

from harness.runtimes.base import Runner, Target, Variant

__all__ = ["Runner", "Target", "Variant"]
