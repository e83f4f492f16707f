"""The input sizes for which a file computes what the model does. At any other, it raises an error."""

from pydantic import BaseModel, field_validator

from harness.core import conditions


class SizeRange(BaseModel):
    condition: str = conditions.ALWAYS  # on the names of the free axes
    branches: int = 1  # the ways through the model that the file keeps
    lines: list[str] = []  # where the model reads a size, and the file does not follow it both ways
    # Where no exporter could say which sizes: the file takes those for which `lines` decide as for these.
    as_at: dict[str, int] | None = None
    edges: list[dict[str, int]] = []  # sizes on both sides of each boundary, at which files are checked

    @field_validator("condition")
    @classmethod
    def _is_arithmetic(cls, condition: str) -> str:
        conditions.parse(condition)
        return condition

    @property
    def is_limited(self) -> bool:
        return self.condition != conditions.ALWAYS or self.as_at is not None

    def holds(self, sizes: conditions.Sizes) -> bool:
        return conditions.holds(self.condition, sizes)

    def is_like(self, other: SizeRange | None) -> bool:
        """Line numbers move with any edit, so they do not count."""
        compared = {"condition", "branches", "as_at"}
        return other is not None and self.model_dump(include=compared) == other.model_dump(include=compared)

    def describe(self) -> str:
        lines = "; ".join(self.lines)
        if self.as_at == {}:
            return f"inputs that take the example's way through {lines}"
        if self.as_at is not None:
            return f"sizes that take the same way as {conditions.describe_sizes(self.as_at)} through {lines}"
        text = self.condition if self.is_limited else "any size"
        return f"{text} ({lines})" if lines and self.is_limited else text
