"""A variant's files in the export folder."""

from collections.abc import Iterable
from pathlib import Path

from harness.records.variants import VariantResult
from harness.storage import file_hash, value_hash

SHIPPABLE, REJECTED = "model.", ".rejected"


def owned(variants: Iterable[VariantResult]) -> list[str]:
    return [name for variant in variants if variant.file for name in (variant.file, *variant.side_files)]


def _hash(result: VariantResult, folder: Path) -> str:
    hashes = [file_hash(folder / name) for name in owned([result])]
    return hashes[0] if len(hashes) == 1 else value_hash(hashes)


def possible_side_files(path: Path) -> tuple[Path, Path]:
    """Where ONNX and OpenVINO keep weights."""
    return Path(f"{path}.data"), path.with_suffix(".bin")


def record_file(result: VariantResult, path: Path) -> None:
    sides = possible_side_files(path)
    result.file, result.side_files = path.name, [side.name for side in sides if side.exists()]
    result.size_bytes = sum((path.parent / name).stat().st_size for name in owned([result]))
    result.sha256 = _hash(result, path.parent)


def is_intact(result: VariantResult, folder: Path) -> bool:
    names = owned([result])
    if not all(Path(name).name == name and (folder / name).is_file() for name in names):
        return False
    return not names or _hash(result, folder) == result.sha256


def shippable_name(file: str) -> str:
    return SHIPPABLE + file.removesuffix(REJECTED) if file.endswith(REJECTED) else file


def rename(result: VariantResult, folder: Path, shippable: bool) -> None:
    """Only a file that passed is named model.*. A rejected one stays, for timing and `explain`."""
    if result.file:
        name = shippable_name(result.file)
        name = name if shippable else name.removeprefix(SHIPPABLE) + REJECTED
        (folder / result.file).rename(folder / name)
        result.file = name
