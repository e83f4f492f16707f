"""What earlier batch sizes and thread counts showed, so that later ones try less."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from harness.records import Cell


def in_search_order(cells: Iterable[Cell]) -> list[Cell]:
    """The largest and the smallest batch come first, since what gains at neither is not tried between."""
    by_size = sorted(cells, key=lambda cell: (-cell.batch, cell.threads))
    ends = (by_size[0].batch, by_size[-1].batch)
    return sorted(by_size, key=lambda cell: cell.batch not in ends)


class History:
    def __init__(self) -> None:
        self._was_promising: dict[Hashable, dict[Cell, bool]] = defaultdict(dict)
        self.confirmed: set[Hashable] = set()  # the changes that surely gained somewhere
        self.shortlists: dict[Hashable, list[int]] = {}  # the ways of a site that were quick at first

    def note(self, change: Hashable, cell: Cell, is_promising: bool) -> None:
        self._was_promising[change][cell] = is_promising or self._was_promising[change].get(cell, False)

    def is_worth_trying(self, change: Hashable, cell: Cell) -> bool:
        others = {other: found for other, found in self._was_promising[change].items() if other != cell}
        batches = [other.batch for other in others]
        return not others or any(others.values()) or not min(batches) <= cell.batch <= max(batches)
