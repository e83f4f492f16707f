"""The sizes past which input is refused at once. docs/reference.md lists them."""

from harness.core.errors import InputError

GIB = 2**30
MODEL_BYTES = 16 * GIB
ARRAY_BYTES = 64 * GIB
TEXT_BYTES = 2 * GIB
BATCH_BYTES = 4 * GIB
RECORD_BYTES = GIB
PLAN_BYTES = 2**24
ARCHIVE_BYTES = 4 * GIB
SAMPLES = 5_000_000
IMAGE_PIXELS = 80_000_000
CELL_CHARACTERS = 10_000_000
AUDIO_SECONDS = 600
BOXES = 50_000_000
BATCH = 65_536
SEQUENCE_LENGTH = 131_072
SECONDS = 86_400


def refuse_past(limit: int, size: int, what: str, unit: str = "bytes") -> None:
    if size > limit:
        raise InputError(f"{what} has {size:,} {unit}; the limit is {limit:,}")
