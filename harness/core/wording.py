"""Phrases that messages share."""

import difflib
from collections.abc import Iterable, Sequence


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that matches nothing."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=3):
        return f"did you mean {' or '.join(close)}?"
    return f"choose from {some(names, 20)}"


def some(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
