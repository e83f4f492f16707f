"""What runs on a Dask worker."""

import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from harness.commands.compare import run_compare
from harness.commands.sweeps.archive import Archive, pack
from harness.core import HarnessError
from harness.core.scratch import scratch_folder
from harness.optimize.exporting import files
from harness.records import Machine, Results, VariantResult

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # containers on one host share it, but not a host name


@dataclass(frozen=True)
class Answer:
    results: Results | None = None
    recommended_files: bytes = b""
    error: str | None = None


def describe_host() -> tuple[str, Machine]:
    return BOOT_ID.read_text() if BOOT_ID.exists() else socket.gethostname(), Machine.here()


def recommended(results: Results) -> list[VariantResult]:
    wanted = {file for choice in results.recommendations for file in (choice.file, choice.best_onnx_file)}
    return [variant for variant in results.each_file() if variant.file and variant.file in wanted]


def run_archive(archive: Archive) -> Answer:
    # One sweep gives a host one job at a time. The lock holds two sweeps to that as well.
    turn = FileLock(Path(tempfile.gettempdir(), "harness-host.lock"), mode=0o666)
    with turn, scratch_folder() as folder:
        entry, exports = archive.open(folder / "in"), folder / "exports"
        places = {"name": entry.name, "exports": exports, "reports": folder / "reports"}
        try:
            results = run_compare([entry.model], entry.options | places)
        except HarnessError as error:
            return Answer(error=str(error).replace(f"{folder}/in/", archive.root))
        names = [choice.file for choice in results.recommendations] + files.owned(recommended(results))
        made = {name: exports / entry.name / name for name in names if name}
        content = pack({name: path for name, path in made.items() if path.exists()})
        results.command = results.command.partition(" --exports ")[0]
        text = results.model_dump_json().replace(f"{folder}/in/", archive.root)
        return Answer(Results.model_validate_json(text), content)
