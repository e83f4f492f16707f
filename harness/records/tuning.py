"""reports/NAME/tune.json: what a search tried, and what it chose."""

from typing import ClassVar

from pydantic import BaseModel

from harness.records.base import Stored
from harness.records.model import Signature
from harness.records.variants import Parity


class Trial(BaseModel):
    name: str
    speedup: float | None = None  # over FP32 on the runtime of `Tuning.variant`, from one short round
    parity: Parity | None = None  # on validation rows
    error: str | None = None


class Step(BaseModel):
    change: str
    gain: float | None = None  # the speed after the change, over the speed before
    gain_db: float | None = None  # in signal to noise, for a change that is made for accuracy


class TunedFile(BaseModel):
    batch: int
    threads: int
    file: str
    variant: str | None = None
    call: tuple[str, ...] = ()  # the call options that the speedup includes
    call_gain: float | None = None  # their part of it
    choice: str
    reason: str | None = None  # why the answer is FP32, where it is
    median_us: float
    speedup: float  # over FP32, from a fresh run
    speedup_low: float
    speedup_high: float
    disturbed: bool = False  # other programs spoiled that run, so its figures are rough
    speedup_over_plain: float | None = None  # over the fastest plain INT8 file that passed
    parity: Parity  # on the test split
    other_operators: list[str] = []  # those outside standard ONNX
    steps: list[Step] = []
    trials: list[Trial] = []
    out_of_time: bool = False


class Tuning(Stored):
    """What `tune` returns."""

    file_name: ClassVar[str] = "tune.json"
    model: str
    variant: str
    seconds: float
    files: list[TunedFile]  # of that variant, one for each batch size and thread count
    other_files: list[TunedFile] = []  # for another runtime, where that is faster still
    one_file: str | None = None  # where the files of all cells are the same, the first one's name
    export_folder: str | None = None
    signature: Signature | None = None

    @property
    def answers(self) -> list[TunedFile]:
        """The fastest for each batch size and thread count, on any runtime."""
        return list({(each.batch, each.threads): each for each in self.files + self.other_files}.values())
