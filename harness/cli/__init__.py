"""The command line: parse options, call one public function, print."""

from harness.cli.app import main

__all__ = ["main"]
