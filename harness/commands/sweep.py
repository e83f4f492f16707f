"""`sweep`."""

import os
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

from harness.commands.compare import run_compare
from harness.commands.export import run_export
from harness.commands.keywords import COMMAND_OPTIONS, SweepKeywords, parse_options
from harness.commands.sweeps.plan import Entry, read_plan
from harness.commands.sweeps.remote import Answer
from harness.commands.sweeps.store import Store
from harness.core import HarnessError, InputError, progress
from harness.core.output_folder import OutputFolder
from harness.optimize.exporting import files
from harness.records import Joint, Machine, Results
from harness.records.report_files import foreign_files
from harness.reporting.pages import write_joint


def _still_true(store: Store, entry: Entry, results: Results) -> bool:
    """`export` runs the files beside the live model, and makes new ones where they no longer match."""
    if results.export_folder is None:  # a ready file, which its hash tells all about
        return True
    passed = [variant for variant in results.each_file() if variant.status == "ok"]
    if not all(files.is_intact(variant, Path(results.export_folder)) for variant in passed):
        return False
    options = {key: value for key, value in entry.options.items() if key in COMMAND_OPTIONS["export"]}
    try:
        manifest = run_export(entry.model, options | {"name": entry.name, "exports": store.exports})
    except HarnessError:
        return False
    now = {variant.sha256 for variant in manifest.variants if variant.status == "ok"}
    timed = {variant.sha256 for variant in results.each_file() if variant.status == "ok" and variant.sha256}
    return manifest.hashes is not None and manifest.hashes.source == results.source_hash and timed <= now


def _run_here(store: Store) -> Iterator[tuple[Entry, Machine, Answer]]:
    here = Machine.here()
    for entry in store.left_for(here, partial(_still_true, store)):
        progress.step(f"Comparing {entry.label}")
        try:
            options = entry.options | {"name": entry.name, "exports": store.exports}
            answer = Answer(run_compare([entry.model], options))
        except HarnessError as error:
            answer = Answer(error=str(error))
        yield entry, here, answer


def sweep(plan: str | os.PathLike[str], **options: Unpack[SweepKeywords]) -> Joint:
    """Run the comparisons of a TOML plan, here or on a Dask cluster, and write one joint report."""
    parsed, planned = parse_options("sweep", options), read_plan(Path(plan))
    if parsed.scheduler and not find_spec("distributed"):
        raise InputError('--scheduler needs Dask: pip install ".[cluster]"')
    name = parsed.name or planned.name
    with OutputFolder(parsed.reports / name).locked() as folder:
        folder.refuse_to_replace(foreign_files(folder.path, Joint))
        store = Store(planned, parsed.exports / name, folder.path)
        answers = _run_here(store)
        if parsed.scheduler:
            from harness.commands.sweeps.cluster import run_on_cluster  # Dask is optional

            answers = run_on_cluster(parsed.scheduler, store.left_for)
        failures = list(store.unreadable.values())
        for entry, host, answer in answers:
            if answer.results:
                store.save(entry, answer.results, answer.recommended_files)
            else:
                failures.append(f"{entry.label} on {host.cpu}: {answer.error}")
        joint = Joint.of(store.finished(), planned.prices)
        joint.failures += failures
        return write_joint(joint, folder)
