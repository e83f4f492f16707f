"""A sweep's finished comparisons: a folder for each model and kind of CPU, written as each arrives."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.commands.sweeps.archive import fingerprint, unpack
from harness.commands.sweeps.plan import Entry, Plan
from harness.commands.sweeps.remote import recommended
from harness.core import InputError
from harness.core.options import folder_name
from harness.core.output_folder import OutputFolder
from harness.core.storage import file_hash, value_hash
from harness.optimize.exporting import files
from harness.records import Machine, Results, price_of
from harness.reporting.pages import write_results


def kind_of(machine: Machine) -> str:
    described = value_hash(machine.cpu, machine.instruction_sets, machine.usable_cores)
    return f"{folder_name(machine.cpu)[:40]}-{described[:6]}"


class Store:
    def __init__(self, plan: Plan, exports: Path, reports: Path) -> None:
        self.plan, self.exports, self.reports = plan, exports, reports
        self.fingerprints, self.unreadable = {}, {}
        self._outdated: set[str] = set()  # places that are not shown, unless they are run again
        for entry in plan.entries:
            try:
                self.fingerprints[entry.name] = fingerprint(entry)
            except InputError as error:  # a damaged model fails alone
                self.unreadable[entry.name] = f"{entry.label}: {error}"

    def place(self, entry: Entry, machine: Machine) -> str:
        return f"{entry.name}--{kind_of(machine)}"

    def _read(self, entry: Entry, folder: Path) -> Results | None:
        with suppress(InputError):
            results = Results.read(folder / Results.file_name)
            return results if results.sweep_key == self.fingerprints[entry.name] else None
        return None

    def _has_its_files(self, results: Results) -> bool:
        folder = results.export_folder
        return folder is None or all(files.is_intact(each, Path(folder)) for each in recommended(results))

    def left_for(
        self, machine: Machine, still_true: Callable[[Entry, Results], bool] | None = None
    ) -> list[Entry]:
        """`still_true` checks every file itself. Without it, only the recommended ones are looked for."""
        left = []
        for entry in [entry for entry in self.plan.entries if entry.name in self.fingerprints]:
            place = self.place(entry, machine)
            done = self._read(entry, self.reports / place)
            if done and done.machine.versions == machine.versions:
                holds = still_true(entry, done) if still_true else self._has_its_files(done)
                if holds:
                    continue
            left.append(entry)
            self._outdated.add(place)
        return left

    def finished(self) -> list[Results]:
        entries = [entry for entry in self.plan.entries if entry.name in self.fingerprints]
        places = [
            (entry, folder) for entry in entries for folder in sorted(self.reports.glob(f"{entry.name}--*"))
        ]
        found = (self._read(entry, folder) for entry, folder in places if folder.name not in self._outdated)
        return [results for results in found if results]

    def _save_files(self, place: str, content: bytes) -> None:
        """Those of the earlier results at this place are replaced, and no others."""
        record = self.reports / place / Results.file_name
        earlier = Results.read(record) if Results.is_own(record) else None
        own = files.owned(recommended(earlier)) if earlier else []
        with OutputFolder(self.exports / place).locked() as folder, folder.staging() as staging:
            unpack(content, staging)
            taken = [f for f in staging.iterdir() if f.name not in own and (folder.path / f.name).exists()]
            folder.refuse_to_replace(f.name for f in taken if file_hash(f) != file_hash(folder.path / f.name))
            folder.publish(remove=own)

    def save(self, entry: Entry, results: Results, recommended_files: bytes = b"") -> None:
        place = self.place(entry, results.machine)
        if recommended_files:
            self._save_files(place, recommended_files)
            results.export_folder = str(self.exports / place)
        results.model, results.sweep_key = entry.label, self.fingerprints[entry.name]
        results.machine.price_per_hour = price_of(results.machine.cpu, self.plan.prices)
        write_results(results, OutputFolder(self.reports / place))
        self._outdated.discard(place)
