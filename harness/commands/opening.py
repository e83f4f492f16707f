"""The start of every command that takes a model: its folders, its options, and the model itself."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from harness.core import InputError, machine, progress
from harness.core.options import Options
from harness.core.output_folder import OutputFolder
from harness.core.scratch import scratch_folder
from harness.core.workers.pool import Workers
from harness.inputs.model import load_model
from harness.inputs.ownership import owning_exports
from harness.inputs.settings import recall
from harness.inputs.sources.resolve import resolve
from harness.inputs.stages import Model, Workspace
from harness.records import Stored, Training
from harness.records.report_files import foreign_files


@contextmanager
def open_model(
    given: Any,
    options: Options,
    *pages: type[Stored],
    exports: bool = True,
    read_only: bool = False,
    forget: tuple[str, ...] = (),
) -> Iterator[tuple[Workspace, Model]]:
    """`pages` are the reports to be written. The manifest fills in missing options, but not `forget`."""
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        named = resolve(given, options, scratch)
        folders = OutputFolder(options.exports / named.name), OutputFolder(options.reports / named.name)
        threads = machine.usable_cores() if read_only else 1
        written = None if read_only else folders[0] if exports else folders[1]
        workspace = Workspace(scratch, *folders, Workers(options.timeout, scratch), threads, written)
        if not read_only:
            workspace.reports.check_writable()
            if named.builtin:
                pages += (Training,)
            for page in pages:
                workspace.reports.refuse_to_replace(foreign_files(workspace.reports.path, page))
        if writes_exports := exports and not read_only:
            stack.enter_context(owning_exports(workspace, named, options))
        if exports and (recalled := recall(named, options, workspace.manifest(), forget)) is not options:
            named, options = resolve(given, recalled, scratch), recalled
        if options.weights_key and not options.weights:
            raise InputError("--weights-key names an entry of --weights, which was not given")
        progress.tick(f"Loading {named.label}")
        stack.enter_context(closing(workspace.workers))
        model = load_model(workspace, named, options)
        if model.facts.precision != "fp32" and writes_exports:
            message = f"{model.label} is already quantized; give the FP32 model, or `compare` it as it is"
            raise InputError(message)
        yield workspace, model
