"""A sweep's finished comparisons: a folder for each model and kind of CPU, written as each arrives."""

from contextlib import suppress
from pathlib import Path

from harness.errors import InputError
from harness.options import folder_name
from harness.records.joint import price_of
from harness.records.results import Machine, Results
from harness.rendering.pages import write_results
from harness.storage import OutputFolder, value_hash
from harness.sweeping.parcel import fingerprint, unpack
from harness.sweeping.plan import Entry, Plan


def kind_of(machine: Machine) -> str:
    described = value_hash(machine.cpu, machine.instruction_sets, machine.usable_cores)
    return f"{folder_name(machine.cpu)[:40]}-{described[:6]}"


class Store:
    def __init__(self, plan: Plan, exports: Path, reports: Path) -> None:
        self.plan, self.exports, self.reports = plan, exports, reports
        self.fingerprints, self.unreadable = {}, {}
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

    def left_for(self, machine: Machine) -> list[Entry]:
        left = []
        for entry in self.plan.entries:
            if entry.name in self.fingerprints:
                done = self._read(entry, self.reports / self.place(entry, machine))
                left += [entry] * (done is None or done.machine.versions != machine.versions)
        return left

    def finished(self) -> list[Results]:
        entries = [entry for entry in self.plan.entries if entry.name in self.fingerprints]
        found = (
            self._read(e, folder) for e in entries for folder in sorted(self.reports.glob(f"{e.name}--*"))
        )
        return [results for results in found if results]

    def save(self, entry: Entry, results: Results, recommended_files: bytes = b"") -> None:
        place = self.place(entry, results.machine)
        if recommended_files:
            with OutputFolder(self.exports / place).locked() as folder, folder.staging() as staging:
                unpack(recommended_files, staging)
                folder.publish(remove=[file.name for file in folder.path.glob("model.*")])
            results.export_folder = str(self.exports / place)
        results.model, results.sweep_key = entry.label, self.fingerprints[entry.name]
        results.machine.price_per_hour = price_of(results.machine.cpu, self.plan.prices)
        write_results(results, OutputFolder(self.reports / place))
