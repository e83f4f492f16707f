"""`report`."""

import os
from pathlib import Path
from typing import Unpack

from harness.commands.keywords import ReportKeywords, parse_options
from harness.core import InputError
from harness.core.options import folder_name
from harness.core.output_folder import OutputFolder
from harness.core.storage import file_hash
from harness.records import Joint, Results
from harness.reporting.pages import write_joint, write_results


def report(*results: str | os.PathLike[str], **options: Unpack[ReportKeywords]) -> Results | Joint:
    """Write the report again from stored results; several files give one joint report."""
    parsed = parse_options("report", options)
    lists = (given if isinstance(given, list | tuple) else [given] for given in results)
    paths = [Path(path) for given in lists for path in given]
    paths = [path / Results.file_name if path.is_dir() else path for path in paths]
    if not paths:
        raise InputError("report needs a results.json")
    runs = [Results.read(path) for path in paths]
    if len(runs) > 1:
        return write_joint(Joint.of(runs), OutputFolder(parsed.reports / (parsed.name or "joint")))
    home = paths[0].resolve().parent
    in_report_folder = home.parent.name == parsed.reports.name or (home / "timings.csv").exists()
    is_own_record = in_report_folder and paths[0].name == Results.file_name
    if is_own_record and not parsed.given() and os.access(home, os.W_OK):
        return write_results(runs[0], OutputFolder(home), with_json=False)
    name = parsed.name or (home.name if in_report_folder else folder_name(runs[0].model))
    there = parsed.reports / name / Results.file_name
    if not parsed.name and there.exists() and there.read_bytes() != paths[0].read_bytes():
        name += f"-{file_hash(paths[0])[:6]}"  # another run's results are never overwritten unasked
    folder = OutputFolder(parsed.reports / name)
    is_the_input = folder.path / Results.file_name == paths[0].resolve()
    return write_results(runs[0], folder, with_json=not is_the_input)
