"""What `predict` returns."""

from pydantic import BaseModel


class Prediction(BaseModel):
    input: str
    index: int
    label: str
    probabilities: list[float]  # in logit order


class Predictions(BaseModel):
    model: str
    variant: str
    classes: list[str] | None
    predictions: list[Prediction]
