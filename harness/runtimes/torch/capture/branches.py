"""Covers the sizes that a model takes with as few graphs as hold there.

A guard that the model's own code caused is a branch, so the model is captured again on its other side.
Most guards from inside PyTorch are about strides or the choice of a kernel, and say nothing of the result.
One of those is waived only where the graph matches the model at sizes that break it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

from harness.core import ACTIVATIONS_PER_INPUT, Arrays, Attempt, Budget, conditions, progress
from harness.core.conditions import BATCH, Sizes, holds
from harness.records import SizeRange
from harness.runtimes.building import BuildJob
from harness.runtimes.torch.capture.guards import Guard, distinct, notable_sizes, simplified

MOST_CAPTURES, MOST_EDGES = 6, 12
EVERY_SIZE_UP_TO, LARGEST_SIZE_RUN = 130, 1100
NEIGHBOURS = 9  # sizes in a row meet every remainder of a stride
# Both by the bytes that one run of the example touches.
GROWTH = Budget(2**29, 4, 512)  # how many times the example's values a trial may have
TRIALS = Budget(2**29, 3, 24)  # for one guard, or along one axis
FOR_A_BRANCH = 4  # times that growth, where nothing smaller takes the branch


@dataclass
class Branch:
    graph: Any
    run: Attempt
    guards: list[Guard]
    sizes: Sizes = field(default_factory=dict)  # of its example
    verdicts: dict[str, bool | None] = field(default_factory=dict)

    def holds(self, sizes: Sizes) -> bool:
        return all(holds(guard.condition, sizes) for guard in self.guards)

    @property
    def condition(self) -> str:
        return simplified(guard.condition for guard in self.guards)

    def pinned_axes(self) -> set[str]:
        """Those on which it holds for its example's size alone."""
        others = {axis: set(range(1, 4 * size + 64)) - {size} for axis, size in self.sizes.items()}
        return {axis for axis in others if not any(self.holds({**self.sizes, axis: n}) for n in others[axis])}


@dataclass(frozen=True)
class Cover:
    branches: list[Branch]  # the first that holds is the one to run
    size_range: SizeRange
    complete: bool  # no size was found that the model takes and the branches do not


class BranchFinder:
    def __init__(self, job: BuildJob, model: Attempt) -> None:
        self.check, self.example = job.check_against(model), job.example
        self.sizes = job.signature.sizes_of(job.example)
        cost = job.weight_bytes + ACTIVATIONS_PER_INPUT * sum(array.nbytes for array in job.example.values())
        self.most_values = GROWTH.count(cost) * math.prod(self.sizes.values())
        self.trials = TRIALS.count(cost)
        self.waived: list[Sizes] = []

    def cover(self, capture: Callable[[Arrays], Branch]) -> Cover:
        self.waived = []
        first = capture(self.example)
        first.sizes, first.guards = self.sizes, distinct(first.guards)
        if self._matches(first, self.sizes) is False:  # for parity to reject, and to locate
            return Cover([first], SizeRange(condition=first.condition), False)
        branches, endless = [self._settled(first)], set[str]()
        for _ in range(MOST_CAPTURES - 1):
            if (sizes := self._gap(branches, endless)) is None:
                break
            progress.tick(f"Capturing the model again at {conditions.describe_sizes(sizes)}")
            try:
                branch = capture(self.check.inputs_at(sizes))
            except OSError:
                raise
            except Exception:  # those sizes stay outside the range
                break
            branch.sizes, branch.guards = sizes, distinct(branch.guards)
            if not self._matches(branch, sizes):
                break
            # A loop over an axis would need a graph for every size.
            pinned = self._settled(branch).pinned_axes() & first.pinned_axes()
            if newly_endless := {axis for axis in pinned if sizes[axis] != self.sizes[axis]}:
                endless |= newly_endless
            else:
                branches.append(branch)
        return Cover(branches, self._size_range(branches), self._gap(branches, set()) is None)

    def _matches(self, branch: Branch, sizes: Sizes) -> bool | None:
        """None where the model itself does not run."""
        if (place := conditions.describe_sizes(sizes)) not in branch.verdicts:
            runs = self.check.model_runs_at(sizes)
            branch.verdicts[place] = self.check.matches_at(branch.run, sizes) if runs else None
        return branch.verdicts[place]

    def _affordable(self, sizes: Sizes, allowance: int = 1) -> bool:
        small = math.prod(sizes.values()) <= allowance * self.most_values
        return small and max(sizes.values()) <= max(LARGEST_SIZE_RUN, 2 * max(self.sizes.values()))

    def _lines(self, branches: Sequence[Branch]) -> list[list[Sizes]]:
        """Sizes along each axis, and along all but the batch at once, through each example."""
        texts = [guard.condition for branch in branches for guard in branch.guards]
        notable = notable_sizes(texts, EVERY_SIZE_UP_TO)
        starts = [branch.sizes for branch in branches]
        others = [axis for axis in self.sizes if axis != BATCH]
        starts += [{**start, BATCH: 1} for start in starts if BATCH in start and others]
        directions = [[axis] for axis in self.sizes]
        if len(others) > 1:
            directions.append(others)
        own = {guard.condition for branch in branches for guard in branch.guards if guard.line}

        def line(start: Sizes, axes: list[str]) -> list[Sizes]:
            def at(size: int) -> Sizes:
                return {**start, **dict.fromkeys(axes, size)}

            wanted = {*notable, *range(start[axes[0]], start[axes[0]] + NEIGHBOURS)}
            for condition in own:  # one on a count of patches turns at a size that it does not name
                every = range(2, LARGEST_SIZE_RUN)
                turns = (n for n in every if holds(condition, at(n - 1)) != holds(condition, at(n)))
                wanted.update(size - step for size in islice(turns, 2) for step in (0, 1))
            return [at(size) for size in sorted(wanted)]

        return [line(start, axes) for start in starts for axes in directions]

    def _points(self, branches: Sequence[Branch]) -> list[Sizes]:
        return _each_once(sizes for line in self._lines(branches) for sizes in line)

    def _witnesses(self, points: Iterable[Sizes], near: Sizes, allowance: int = 1) -> list[Sizes]:
        """The nearest of these, and some of the rest out to the farthest."""

        def distance(sizes: Sizes) -> float:
            return sum(abs(math.log(size / near[axis])) for axis, size in sizes.items())

        ranked = sorted((sizes for sizes in points if self._affordable(sizes, allowance)), key=distance)
        half = (self.trials + 1) // 2
        rest = ranked[half:][::-1]
        return ranked[:half] + rest[:: 1 + len(rest) // (self.trials - half)]

    def _settled(self, branch: Branch) -> Branch:
        """With only the guards that matter, and any that trials show to be missing."""
        points = self._points([branch])
        broken = {guard: [not holds(guard.condition, sizes) for sizes in points] for guard in branch.guards}

        def bars_only_one(guard: Guard) -> bool:
            """A size of 1 can be tried in full, and models often treat it apart only to save work."""
            barred = (sizes for sizes, is_broken in zip(points, broken[guard], strict=True) if is_broken)
            axes = conditions.axes_in(guard.condition)
            return len(axes) == 1 and {sizes[min(axes)] for sizes in barred} == {1}

        kept = [guard for guard in branch.guards if guard.line and not bars_only_one(guard)]
        breaks = [sum(column) for column in zip(*broken.values(), strict=True)]
        for guard in [guard for guard in branch.guards if guard not in kept]:
            places = [i for i, is_broken in enumerate(broken[guard]) if is_broken]
            places = [i for i in places if not any(broken[other][i] for other in kept)]
            if not places:
                continue
            fewest = min(breaks[i] for i in places)  # so that the blame falls on this guard
            witnesses = self._witnesses((points[i] for i in places if breaks[i] == fewest), branch.sizes)
            verdicts = {self._matches(branch, sizes) for sizes in witnesses}
            if verdicts - {None} == {True}:
                self.waived.append(witnesses[0])
            else:
                kept.append(guard)
        branch.guards = kept
        branch.guards += self._unforeseen(branch)
        return branch

    def _unforeseen(self, branch: Branch) -> list[Guard]:
        """An ONNX operator can differ from PyTorch's at some sizes, of which no guard knows."""
        guards = []
        for axis, own in branch.sizes.items():
            nearby = [*range(own + 1, own + NEIGHBOURS), *range(2, NEIGHBOURS)]
            sizes = dict.fromkeys([1, *nearby, 2 * own + 1, 4 * own])
            points = [{**branch.sizes, axis: size} for size in sizes]
            points = [each for each in points if branch.holds(each) and self._affordable(each)][: self.trials]
            if wrong := [each[axis] for each in points if self._matches(branch, each) is False]:
                only_small = all(size < min(own, NEIGHBOURS - 1) for size in wrong)
                guards.append(Guard(f"{axis} >= {max(wrong) + 1}" if only_small else f"{axis} == {own}"))
        return guards

    def _gap(self, branches: Sequence[Branch], endless: set[str]) -> Sizes | None:
        """Sizes that the model takes, and at which no branch holds."""
        if not all(branch.guards for branch in branches):
            return None
        by_cause: dict[tuple[bool, ...], list[Sizes]] = {}
        for sizes in self._points(branches):
            is_open = not any(branch.holds(sizes) for branch in branches)
            if is_open and all(sizes[axis] == self.sizes[axis] for axis in endless):
                cause = tuple(holds(guard.condition, sizes) for branch in branches for guard in branch.guards)
                by_cause.setdefault(cause, []).append(sizes)
        for _, points in sorted(by_cause.items(), key=lambda item: -sum(item[0])):
            # A size of 1 comes last: a graph that was captured there seldom holds anywhere else.
            witnesses = self._witnesses(points, self.sizes)
            witnesses = witnesses or self._witnesses(points, self.sizes, FOR_A_BRANCH)
            for sizes in sorted(witnesses, key=lambda each: 1 in each.values()):
                if self.check.model_runs_at(sizes):
                    return sizes
        return None

    def _size_range(self, branches: Sequence[Branch]) -> SizeRange:
        def way(sizes: Sizes) -> int | None:
            return next((number for number, branch in enumerate(branches) if branch.holds(sizes)), None)

        edges: list[Sizes] = []
        lines = self._lines(branches) if branches[0].guards else []
        for line in lines:
            turns = [pair for pair in pairwise(line) if way(pair[0]) != way(pair[1])]
            edges += [sizes for pair in turns[:2] for sizes in pair]
        edges += [sizes for sizes in self.waived if 1 not in sizes.values()]
        edges = [*(branch.sizes for branch in branches[1:]), *filter(self._affordable, edges)]
        guards = [guard for branch in branches for guard in branch.guards]
        other_sides = {simplified([conditions.opposite(guard.condition)]) for guard in guards}
        limits = [guard for guard in guards if guard.condition not in other_sides]
        return SizeRange(
            condition=simplified([conditions.any_of(branch.condition for branch in branches)]),
            branches=len(branches),
            lines=sorted({guard.line for guard in limits if guard.line}),
            edges=[dict(sizes) for sizes in _each_once(edges)[:MOST_EDGES]],
        )


def _each_once(points: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.values()): sizes for sizes in points}.values())
