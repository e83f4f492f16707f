"""Puts a new manifest and its files in the export folder. What cannot simply be made again is set aside."""

from collections.abc import Mapping
from pathlib import Path

from harness.core import progress
from harness.core.output_folder import OutputFolder
from harness.core.storage import file_hash, value_hash
from harness.optimize.exporting import files
from harness.records import Manifest, SetAside
from harness.tasks.preprocessing.stored import FILE_NAME

SET_ASIDE = "set-aside"


def publish(
    folder: OutputFolder, staging: Path, old: Manifest, new: Manifest, reasons: Mapping[str, str]
) -> list[str]:
    """`reasons` has, by variant, why a tuned file has to go. Returns a note on each one set aside."""
    before = old.variants
    staged = {file.name for file in staging.iterdir() if (folder.path / file.name).exists()}
    folder.refuse_to_replace(staged - {*files.owned(before), Manifest.file_name, old.preprocessing_file})
    leaving = set(files.owned(before)) - set(files.owned(new.variants)) | staged
    if old.preprocessing_file and not new.preprocessing_file:
        leaving.add(FILE_NAME)
    moves: dict[str, str] = {}
    set_aside = []
    for result in before:
        present = [name for name in files.owned([result]) if (folder.path / name).is_file()]
        goes_on = all(_is_staged(folder.path / name, staging) for name in present)
        if goes_on or not leaving.intersection(present):
            continue
        reason = reasons.get(result.key)
        if not files.is_intact(result, folder.path):
            reason = "it was changed after the harness wrote it"
        if reason:
            place = f"{SET_ASIDE}/{value_hash([file_hash(folder.path / name) for name in present])[:8]}"
            moves |= {name: f"{place}/{name}" for name in present}
            set_aside.append(SetAside(file=moves[present[0]], reason=reason))
    earlier = [each for each in old.set_aside if (folder.path / each.file).exists()]
    new.set_aside = list({each.file: each for each in (*earlier, *set_aside)}.values())
    new.oldest_onnxruntime = new.newest_need()
    new.write(staging)
    folder.publish(remove=leaving, move=moves)
    notes = [each.describe(new.folder or folder.path) for each in set_aside]
    for note in notes:
        progress.step(note)
    return notes


def _is_staged(file: Path, staging: Path) -> bool:
    """Whether this very file goes on, under its own name or another."""
    return any(file.samefile(staged) for staged in staging.iterdir())
