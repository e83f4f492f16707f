"""The commands and their arguments. Their options come from `harness.core.options`."""

import atexit
import gc
import inspect
import signal
import sys
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import typer

from harness.commands.cli.running import run_command
from harness.commands.keywords import COMMAND_OPTIONS
from harness.core.options import PYTHON_ONLY, Options, as_text, flag

MODEL_HELP = "A built-in, file.py:NAME, package.module:NAME, hf:NAME, or a .onnx, .pt2 or TorchScript file."
TERMINATED = 143


@dataclass(frozen=True)
class Command:
    help: str
    metavar: str = "[MODEL]"
    argument_help: str = f"{MODEL_HELP} By default, forgecnn."
    fewest: int = 0
    most: int | None = 1


COMMANDS = {
    "train": Command(
        "Train a built-in model; write its checkpoint, metrics and plots.",
        argument_help="forgecnn (the default), forgecnn-gap or scenecnn.",
    ),
    "export": Command("Write FP32 and INT8 files and check their parity."),
    "compare": Command(
        "Check parity, time every variant and write the report.", "[MODEL | A.onnx B.onnx ...]", most=None
    ),
    "tune": Command("Search for the fastest ONNX file that keeps parity."),
    "explain": Command("Say where a variant loses time and accuracy, and what would fix it."),
    "inspect": Command("Show the layer table: shapes, parameters, MACs, bytes and warnings."),
    "predict": Command(
        "Show the task's answer for images, rows, text or sound.", "MODEL INPUT...", MODEL_HELP, 2, None
    ),
    "sweep": Command(
        "Run many comparisons, here or on a Dask cluster.", "PLAN.toml", "The models and options.", 1
    ),
    "report": Command(
        "Write the report again from stored results.",
        "RESULTS.json...",
        "Several give one joint report.",
        1,
        None,
    ),
}

app = typer.Typer(
    help="Find which file of a PyTorch model to ship on an x86 CPU, how much faster it is, and at what cost.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _option(name: str) -> inspect.Parameter:
    field = Options.model_fields[name]
    if field.annotation is bool:
        return _parameter(name, bool, typer.Option(False, flag(name), help=field.description))
    default = "" if field.default is None else f" [default: {as_text(field.default)}]"
    option = typer.Option(None, flag(name), metavar=field.title, help=f"{field.description}{default}")
    return _parameter(name, str, option)


def _register(name: str, command: Command) -> None:
    def run(arguments: list[str] | None, json: bool, **options: Any) -> None:
        arguments = arguments or []
        if not command.fewest <= len(arguments) <= (command.most or len(arguments)):
            raise typer.BadParameter(f"{name} takes {command.metavar}, but got {len(arguments)} arguments")
        given = {option: value for option, value in options.items() if value not in (None, False)}
        raise typer.Exit(run_command(name, arguments, given, json))

    given = typer.Argument(None, metavar=command.metavar, help=command.argument_help)
    as_json = typer.Option(False, "--json", help="Print the result as JSON, and nothing else.")
    options = [_option(option) for option in COMMAND_OPTIONS[name] if option not in PYTHON_ONLY]
    parameters = [_parameter("arguments", list[str], given), *options, _parameter("json", bool, as_json)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {}
    app.command(name, help=command.help)(run)


for _name, _command in COMMANDS.items():
    _register(_name, _command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"harness {metadata.version('harness')}")
        raise typer.Exit


@app.callback()
def _main(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))  # so that workers and staged files go too
    atexit.register(gc.freeze)  # a last collection would only delay the exit
    app(prog_name="harness")
