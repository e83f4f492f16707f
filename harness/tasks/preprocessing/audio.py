"""Sound at any rate, as one channel at the model's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from harness.core import Array, Arrays, InputError, describe, limits

Sound = str | Path | BytesIO


@contextmanager
def open_sound(source: Sound) -> Iterator[soundfile.SoundFile]:
    name = getattr(source, "name", "the sound") if isinstance(source, BytesIO) else str(source)
    try:
        with soundfile.SoundFile(source) as sound:
            if not sound.frames:
                raise InputError(f"{name} holds no sound")
            limits.refuse_past(limits.AUDIO_SECONDS, sound.frames // sound.samplerate, name, "seconds")
            yield sound
    except soundfile.SoundFileError as error:
        raise InputError(f"{name} cannot be read as sound: {describe(error, 120)}") from None


@dataclass(frozen=True)
class AudioSteps:
    input: str
    rate: int
    normalize: bool = False  # to a mean of 0 and a variance of 1
    pad_value: float = 0
    mask_input: str | None = None
    shape: Sequence[int] = (-1,)  # of one sample. Sound of another length is cut, or padded with silence

    def waveform(self, source: Sound) -> Array:
        with open_sound(source) as sound:
            wave = sound.read(dtype="float32", always_2d=True).mean(1)
            if sound.samplerate != self.rate:
                wave = soxr.resample(wave, sound.samplerate, self.rate)
        return (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if self.normalize else wave

    def __call__(self, samples: Sequence[Sound]) -> tuple[Arrays, list[float]]:
        """With the share of each row that is not padding."""
        waves = [self.waveform(sample) for sample in samples]
        length = max(map(len, waves)) if -1 in self.shape else max(self.shape)
        values = np.full((len(waves), length), self.pad_value, np.float32)
        mask = np.arange(length) < np.array([[len(wave)] for wave in waves])
        values[mask] = np.concatenate([wave[:length] for wave in waves])
        feed: Arrays = {self.input: values.reshape(len(waves), *self.shape)}
        if self.mask_input:
            feed[self.mask_input] = mask.astype(np.int64)
        return feed, mask.mean(1).tolist()

    def described(self) -> dict[str, Any]:
        cut = {} if -1 in self.shape else {"cut or padded to": max(self.shape)}
        return {"sample_rate": self.rate, "normalized": self.normalize} | cut
