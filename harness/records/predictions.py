"""What `predict` returns."""

from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from harness.core.options import TaskName


class Entity(BaseModel):
    label: str
    text: str
    start: int  # in characters, or in positions where there is no text
    end: int
    score: float


class Box(BaseModel):
    label: str
    index: int
    score: float
    box: list[float]  # left, top, right and bottom, in the picture's own pixels


class Prediction(BaseModel):
    """Each task fills in its own fields."""

    input: str = ""
    index: int | None = None
    label: str | None = None
    labels: list[str] | None = None
    probabilities: list[float] | None = None  # in logit order
    values: list[float] | None = None
    embedding: list[float] | None = None
    score: float | None = None
    text: str | None = None
    start: int | None = None
    end: int | None = None
    entities: list[Entity] | None = None
    boxes: list[Box] | None = None
    mask: list[list[int]] | None = None  # a class for each pixel, or -1 where it was cropped away
    truncated: bool | None = None  # the model did not see the end of the text

    @model_serializer(mode="wrap")
    def _filled_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}


class Predictions(BaseModel):
    model: str
    variant: str
    task: TaskName = "classify"
    classes: list[str] | None
    predictions: list[Prediction]
