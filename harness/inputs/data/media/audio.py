"""Recordings, and the transcripts that lie beside them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core import Array, Arrays, InputError
from harness.inputs.data.media.files import File, as_source, file_identities
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples, digest
from harness.inputs.data.tables.structured import text_lines
from harness.tasks.padding import TOKEN_MASK
from harness.tasks.preprocessing.audio import AudioSteps, open_sound


@dataclass(kw_only=True)
class AudioFiles(Samples):
    files: Sequence[File]
    steps: AudioSteps
    cache: Path | None = None

    def __post_init__(self) -> None:
        self.preprocessing = self.steps.described()
        if -1 in self.steps.shape:
            self.ragged_axes = {self.steps.input: {self.steps.shape.index(-1): "sequence"}}
            self.ragged_axes |= {self.steps.mask_input: {0: "sequence"}} if self.steps.mask_input else {}

    def __len__(self) -> int:
        return len(self.files)

    def prepare(self, rows: Array) -> tuple[Arrays, list[float]]:
        return self.steps([as_source(self.files[row], self.place(row)) for row in rows])

    def place(self, row: int) -> str:
        return file if isinstance(file := self.files[row], str) else super().place(row)

    def _identity(self, row: int) -> bytes:
        with open_sound(as_source(self.files[row], self.place(row))) as sound:
            return digest(sound.read(dtype="float32"), sound.samplerate)

    def identities(self) -> Array:
        return file_identities(self.files, self._identity, self.cache, "sound")

    def example_sizes(self) -> dict[str, int]:
        return {"sequence": self.steps.rate}


def audio_steps(model: ModelInputs) -> list[AudioSteps]:
    """The likeliest first."""
    own, rate = model.processors.audio, model.options.sample_rate
    spec, mask = model.main_input("sound", TOKEN_MASK)
    if own and rate not in (None, own.rate):
        raise InputError(
            f"--sample-rate is the model's own, which is {own.rate}; files are converted from theirs"
        )
    if not own and not rate:
        advice = "give --sample-rate, or --processor hf:NAME"
        raise InputError(model.processors.problem or f"say at which rate the model takes its sound: {advice}")
    is_needed = any(each.required for each in model.inputs if each.name == mask)
    steps = own or AudioSteps(spec.name, rate or 0)
    steps = replace(steps, input=spec.name, mask_input=mask if is_needed or steps.mask_input else None)
    if spec.shape is None:
        return [steps, replace(steps, shape=(1, -1))]
    shape = tuple(size if isinstance(size, int) else -1 for size in spec.shape)
    if sum(size != 1 for size in shape) != 1:
        raise InputError(
            f"sound is read as one channel's waveform, which does not fit an input of {spec.shape}"
        )
    return [replace(steps, shape=shape)]


def read_audio(files: Sequence[File], source: str, model: ModelInputs) -> list[Samples]:
    classes, cache = None if model.task_name == "transcribe" else model.classes, model.identity_cache
    return [
        AudioFiles(source=source, files=files, steps=s, cache=cache, classes=classes)
        for s in audio_steps(model)
    ]


def transcripts(files: Sequence[str], encoding: str | None) -> Iterator[str | None]:
    """From a .txt of the recording's name, or from LibriSpeech's list in its folder."""

    @functools.lru_cache(maxsize=1)
    def listed(folder: Path) -> dict[str, str]:
        lines = (text for file in folder.glob("*.trans.txt") for _, text in text_lines(file, encoding))
        return dict(text.partition(" ")[::2] for text in lines)

    for path in map(Path, files):
        if (own := path.with_suffix(".txt")).is_file():
            yield " ".join(text for _, text in text_lines(own, encoding))
        else:
            yield listed(path.parent).get(path.stem)
