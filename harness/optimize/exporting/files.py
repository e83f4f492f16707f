"""A variant's files in the export folder."""

from collections.abc import Iterable
from pathlib import Path

from harness.core.storage import file_hash, value_hash
from harness.records import VariantFile

SHIPPABLE, REJECTED = "model.", ".rejected"


def owned(variants: Iterable[VariantFile]) -> list[str]:
    return [name for variant in variants if variant.file for name in (variant.file, *variant.side_files)]


def _hash(variant: VariantFile, folder: Path) -> str:
    hashes = [file_hash(folder / name) for name in owned([variant])]
    return hashes[0] if len(hashes) == 1 else value_hash(hashes)


def possible_side_files(path: Path) -> tuple[Path, Path]:
    """Where ONNX and OpenVINO keep weights."""
    return Path(f"{path}.data"), path.with_suffix(".bin")


def as_written(variant: VariantFile, path: Path) -> VariantFile:
    sides = [side for side in possible_side_files(path) if side.exists()]
    variant = variant.model_copy(update={"file": path.name, "side_files": [side.name for side in sides]})
    size = sum(file.stat().st_size for file in (path, *sides))
    return variant.model_copy(update={"size_bytes": size, "sha256": _hash(variant, path.parent)})


def is_intact(variant: VariantFile, folder: Path) -> bool:
    names = owned([variant])
    if not all(Path(name).name == name and (folder / name).is_file() for name in names):
        return False
    return not names or _hash(variant, folder) == variant.sha256


def renamed[Described: VariantFile](variant: Described, folder: Path, shippable: bool) -> Described:
    """Only a file that passed is named model.*. A rejected one stays, for timing and `explain`."""
    if not (name := variant.file) or shippable != name.endswith(REJECTED):
        return variant
    name = SHIPPABLE + name.removesuffix(REJECTED) if shippable else name.removeprefix(SHIPPABLE) + REJECTED
    (folder / variant.file).rename(folder / name)
    return variant.model_copy(update={"file": name})
