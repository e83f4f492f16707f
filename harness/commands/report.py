"""`report`."""

import os
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.options import folder_name, parse_options
from harness.output_folder import OutputFolder
from harness.records.joint import Joint
from harness.records.results import Results
from harness.rendering.pages import write_joint, write_results
from harness.storage import file_hash


def report(*results: str | os.PathLike[str], **options: Any) -> Results | Joint:
    """Write the report again from stored results; several files give one joint report."""
    parsed = parse_options("report", options)
    paths = [
        Path(path) for given in results for path in (given if isinstance(given, list | tuple) else [given])
    ]
    paths = [path / Results.file_name if path.is_dir() else path for path in paths]
    if not paths:
        raise InputError("report needs a results.json")
    runs = [Results.read(path) for path in paths]
    if len(runs) > 1:
        return write_joint(Joint.of(runs), OutputFolder(parsed.reports / (parsed.name or "joint")))
    home = paths[0].resolve().parent
    in_report_folder = home.parent.name == parsed.reports.name or (home / "timings.csv").exists()
    if (
        in_report_folder
        and paths[0].name == Results.file_name
        and not parsed.given()
        and os.access(home, os.W_OK)
    ):
        return write_results(runs[0], OutputFolder(home), with_json=False)
    name = parsed.name or (home.name if in_report_folder else folder_name(runs[0].model))
    there = parsed.reports / name / Results.file_name
    if not parsed.name and there.exists() and there.read_bytes() != paths[0].read_bytes():
        name += f"-{file_hash(paths[0])[:6]}"  # another run's results are never overwritten unasked
    folder = OutputFolder(parsed.reports / name)
    is_the_input = folder.path / Results.file_name == paths[0].resolve()
    return write_results(runs[0], folder, with_json=not is_the_input)
