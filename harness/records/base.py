"""What all stored records share."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from harness.core import InputError, limits
from harness.core.formats import FORMAT, NewerFormat, refuse_newer_format
from harness.core.storage import check_input_file


class Stored(BaseModel):
    """A record with a file of its own."""

    file_name: ClassVar[str]
    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        check_input_file(path, limits.RECORD_BYTES)
        try:
            fields = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from None
        refuse_newer_format(fields, path)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise InputError(f"{path} is not a {cls.file_name}: {where}: {problem['msg']}") from None

    @classmethod
    def is_own(cls, path: Path) -> bool:
        """Whether the harness wrote it. One of a newer format is refused as that."""
        try:
            return "format" in cls.read(path).model_fields_set
        except NewerFormat:
            raise
        except InputError:
            return False

    def write(self, folder: Path) -> None:
        (folder / self.file_name).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
