"""A table that names pictures or recordings, or holds them."""

from typing import Any

from harness.inputs.data.media.audio import read_audio
from harness.inputs.data.media.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, named_file, suffix_of
from harness.inputs.data.media.images import read_images
from harness.inputs.data.media.masks import Masks
from harness.inputs.data.model_inputs import Medium, ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.spools import Spool
from harness.inputs.data.tables.listing import Listing
from harness.inputs.data.tables.roles import find_roles
from harness.inputs.data.tables.table import Table

SOUND_MARKS = (b"RIFF", b"fLaC", b"OggS", b"ID3")


def medium_of(cell: Any) -> Medium | None:
    cell = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(cell, bytes):
        return "audio" if cell.startswith(SOUND_MARKS) and cell[8:12] != b"WEBP" else "image"
    suffix = suffix_of(cell) if isinstance(cell, str) else ""
    return "image" if suffix in IMAGE_SUFFIXES else "audio" if suffix in AUDIO_SUFFIXES else None


def read_listed(table: Table, medium: Medium, model: ModelInputs) -> list[Samples]:
    roles = find_roles(table, model, medium)
    listing = Listing.of(table, roles, model, lambda cells: named_file(cells[roles[medium][0]], table.folder))
    readings = (read_audio if medium == "audio" else read_images)(listing.samples, table.source, model)
    has_masks = medium == "image" and model.wants_labels and medium_of(listing.labels[0]) == "image"
    masks = (named_file(cell, table.folder) for cell in listing.labels if has_masks)
    annotations = Masks.of(listing.samples, Spool(masks, model.scratch, table.source), table.source, model)
    for reading in readings:
        listing.complete(reading, model, with_labels=not has_masks)
        reading.annotations = annotations if has_masks else reading.annotations
    return readings
