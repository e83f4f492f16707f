"""exports/NAME/preprocessing.json."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.core.formats import FORMAT, refuse_newer_format
from harness.tasks.preprocessing.audio import AudioSteps
from harness.tasks.preprocessing.pictures import PictureSteps
from harness.tasks.preprocessing.text import TextSteps

FILE_NAME = "preprocessing.json"
KINDS: dict[str, Any] = {"text": TextSteps, "pictures": PictureSteps, "audio": AudioSteps}
Steps = TextSteps | PictureSteps | AudioSteps


def as_json(steps: Steps) -> str:
    kind = next(name for name, each in KINDS.items() if isinstance(steps, each))
    return json.dumps({"format": FORMAT, "kind": kind, "steps": asdict(steps)}, indent=1) + "\n"


def load_preprocessing(path: str | Path) -> Steps:
    """Call the result on a list of samples. It returns the model's inputs, and where each part came from."""
    stored = json.loads(Path(path).read_bytes())
    refuse_newer_format(stored, Path(path))
    return KINDS[stored["kind"]](**stored["steps"])
