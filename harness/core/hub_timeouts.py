"""Mirrors of the Hugging Face hub ask for timeouts of decades. Its HTTP client overflows past 24 days."""

import os

NAMES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
LONGEST_SECONDS = 20 * 24 * 3600


def shorten() -> None:
    for name in NAMES:
        if (seconds := os.environ.get(name, "")).isdecimal() and int(seconds) > LONGEST_SECONDS:
            os.environ[name] = str(LONGEST_SECONDS)
