"""A guard is a condition on sizes that a captured graph relies on."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.core import conditions, limits

EVERY_SIZE_UP_TO = 1100


@dataclass(frozen=True)
class Guard:
    condition: str
    line: str | None = None  # where the model's own code read a size; None for a guard inside PyTorch


def notable_sizes(texts: Iterable[str], every_up_to: int) -> list[int]:
    """All the small ones, and those at which these conditions are likely to turn."""
    numbers = {number for text in texts for number in conditions.numbers_in(text)}
    numbers |= {2**power for power in range(limits.SEQUENCE_LENGTH.bit_length())}
    near = {number + step for number in numbers for step in (-1, 0, 1, 2)}
    return sorted(size for size in {*range(1, every_up_to), *near} if 1 <= size <= limits.SEQUENCE_LENGTH)


def _bounds(condition: str, axis: str) -> tuple[int, int | None] | None:
    """The least and the greatest size, where the condition holds between them and nowhere else."""
    sizes = notable_sizes([condition], EVERY_SIZE_UP_TO)
    places = [place for place, size in enumerate(sizes) if conditions.holds(condition, {axis: size})]
    if not places or places[-1] - places[0] + 1 != len(places):
        return None
    low, high = sizes[places[0]], sizes[places[-1]]
    if low > 1 and low - 1 not in sizes:
        return None
    if high == sizes[-1]:
        return low, None
    return (low, high) if high + 1 in sizes else None


def _written(axis: str, low: int, high: int | None) -> str:
    if low == high:
        return f"{axis} == {low}"
    from_low = f"{axis} >= {low}" if low > 1 else conditions.ALWAYS
    return from_low if high is None else conditions.all_of([from_low, f"{axis} <= {high}"])


def _as_bounds(parts: list[str], axis: str) -> str | None:
    bounds = _bounds(conditions.all_of(parts), axis)
    return bounds and _written(axis, *bounds)


def _on_one_axis(parts: list[str], axis: str) -> list[str]:
    if whole := _as_bounds(parts, axis):
        return [whole]
    others = [part for part in parts if not _bounds(part, axis)]
    merged = _as_bounds([part for part in parts if part not in others], axis)
    return [merged, *others] if merged else parts


def simplified(parts: Iterable[str]) -> str:
    """All of these together, with those on a single axis as plain bounds where they can be."""
    by_axes: dict[frozenset[str], list[str]] = {}
    for part in conditions.conjuncts(conditions.all_of(parts)):
        by_axes.setdefault(conditions.axes_in(part), []).append(part)
    plain = []
    for axes, alike in by_axes.items():
        plain += _on_one_axis(alike, min(axes)) if len(axes) == 1 else alike
    return conditions.all_of(sorted(plain))


def distinct(guards: Iterable[Guard]) -> list[Guard]:
    """Simplified, and each once, with the model's own line where there is one."""
    lines: dict[str, str | None] = {}
    for guard in dict.fromkeys(guards):
        for part in conditions.conjuncts(guard.condition):
            condition = simplified([part])
            lines[condition] = lines.get(condition) or guard.line
    return [Guard(condition, line) for condition, line in lines.items() if condition != conditions.ALWAYS]
