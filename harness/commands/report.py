"""`report`."""

import os
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.options import folder_name, parse_options
from harness.records.joint import Joint
from harness.records.results import Results
from harness.rendering.pages import write_joint, write_results
from harness.storage import OutputFolder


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
    if paths[0].name == Results.file_name and not parsed.given() and (home / "report.md").exists():
        return write_results(runs[0], OutputFolder(home), with_json=False)
    name = parsed.name or folder_name(home.name if home.parent.name == parsed.reports.name else runs[0].model)
    return write_results(runs[0], OutputFolder(parsed.reports / name))
