"""A table of numbers: a sample in each row, or a column for each of a model's inputs."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.core import Array, InputError
from harness.inputs.data.arrays import read_arrays
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.spools import SpooledArray, spool_arrays
from harness.inputs.data.tables.listing import Listing
from harness.inputs.data.tables.roles import Roles, asked_roles, label_columns
from harness.inputs.data.tables.table import Table, number, unpacked
from harness.inputs.sources.facts import InputSpec

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
ROWS_AT_ONCE = 256


def _values(cells: list[Any]) -> Array:
    try:
        values = np.array(cells, np.float64)
    except ValueError, TypeError:
        values = np.array([math.nan if (found := number(cell)) is None else found for cell in cells])
    if not np.isfinite(values).all():
        cell = cells[int(np.argwhere(~np.isfinite(values))[0][0])]
        raise InputError(
            "a cell is empty" if cell in ("", None) else f"{str(cell)[:40]!r} is not a finite number"
        )
    return values


class _Numbers:
    """Makes each row's sample, and watches what commas in its numbers could mean."""

    def __init__(self, columns: list[int]) -> None:
        self.columns = columns
        self.rows = 0
        self.commas: dict[
            bool, tuple[int, str]
        ] = {}  # a cell with one, by whether it could be a thousands separator
        self.shape: tuple[int, ...] | None = None

    def __call__(self, row: list[Any]) -> Array:
        cells = [row[column] for column in self.columns]
        if len(cells) == 1 and isinstance(listed := unpacked(cells[0]), list):
            cells = listed
        elif "," in "".join(texts := [cell for cell in cells if isinstance(cell, str)]):
            self.commas = {
                bool(THOUSANDS.fullmatch(cell)): (self.rows, cell) for cell in texts if "," in cell
            } | self.commas
        values, self.rows = _values(cells), self.rows + 1
        self.shape = self.shape or values.shape
        if values.shape != self.shape:
            raise InputError(f"the sample has shape {values.shape}, and the first has {self.shape}")
        return values


def _counts_rows(cells: list[Any]) -> bool:
    numbers = [number(cell) for cell in cells]
    return len(numbers) > 2 and all(a is not None and a + 1 == b for a, b in itertools.pairwise(numbers))


def _known_features(table: Table, model: ModelInputs) -> list[int] | None:
    """By the names that they had in --data, unless this table has none of those."""
    names = model.known_features or ()
    if not any(table.find(name) is not None for name in names):
        return None
    return [table.column(name) for name in names]


def _choices(table: Table, model: ModelInputs, wanted: int | None) -> list[Roles]:
    """Each way to choose the features and the label, the likeliest first."""
    roles = asked_roles(table, model)
    for role in roles.keys() - {"features", "label", "group"}:
        raise InputError(f"--columns names {role}, but the model takes numbers")
    if "features" not in roles and (known := _known_features(table, model)):
        roles["features"] = known
    named = label_columns(table, model) or (
        table.width != wanted and label_columns(table, model, "target", "class")
    )
    if named and not set(named) & set(roles.get("features", ())):
        roles.setdefault("label", named)
    taken = {column for columns in roles.values() for column in columns}
    free = [
        column
        for column in range(table.width)
        if column not in taken and any(c != "" for c in table.first_cells(column))
    ]
    if len(free) != wanted or "features" in roles or table.keys[:1] in ([""], ["unnamed:_0"]):
        free = [column for column in free if not table.numbers_rows(column)]
    if "features" in roles:
        is_last = "label" not in roles and free == [table.width - 1] and "features" not in model.columns
        return [roles | ({"label": free} if is_last else {})]
    first = table.start[0][1]
    numeric = [column for column in free if column < len(first) and number(first[column]) is not None]
    lists = [column for column in free if column < len(first) and isinstance(unpacked(first[column]), list)]
    if len(lists) == 1 and "label" in roles:
        return [roles | {"features": lists}]
    if "label" in roles or len(free) in (wanted, 1):  # beside the numbers there may be notes or file names
        return [roles | {"features": numeric if len(numeric) == wanted else free}]
    if table.headings and (
        _counts_rows(table.first_cells(free[0])) or re.fullmatch(r"y|.*_id", table.keys[free[0]])
    ):
        raise InputError(
            f"{table.source} has no column named label, and {table.name(free[0])} may not be a feature; "
            f"say which is which, as in --columns label={table.name(free[-1])} or "
            f"--columns features={table.name(free[1])}+…"
        )
    last_as_label: Roles = roles | {"features": free[:-1], "label": free[-1:]}
    return [last_as_label] if wanted or numeric != free else [last_as_label, roles | {"features": free}]


def _stacked(samples: Iterator[Array]) -> Iterator[dict[str, Array]]:
    while chunk := list(itertools.islice(samples, ROWS_AT_ONCE)):
        yield {"": np.stack(chunk)}


def _readings(listing: Listing, arrays: Any, model: ModelInputs) -> list[Samples]:
    readings = read_arrays(arrays, listing.table.source, model, listing.lines)
    for reading in readings:
        listing.complete(reading, model)
    return readings


def by_features(table: Table, model: ModelInputs) -> list[Samples]:
    source, shape = table.source, model.only_input(f"the table {table.source}").fixed_shape
    wanted = math.prod(shape) if shape else None
    roles, *without_label = _choices(table, model, wanted)
    numbers = _Numbers(roles["features"])
    listing = Listing.of(table, roles, model, numbers)
    if set(numbers.commas) == {True}:
        row, cell = numbers.commas[True]
        fault = "could hold a decimal comma or a thousands separator; write it plainly"
        raise InputError(f"{table.place(listing.lines[row])}: {cell!r} {fault}")
    if wanted and math.prod(numbers.shape or ()) != wanted:
        has = f"{table.place(listing.lines[0])} has {table.width} values"
        raise InputError(f"{has}; the model takes {wanted}, then a label. --columns can choose among them")
    readings = _readings(listing, spool_arrays(_stacked(iter(listing.samples)), model.scratch, source), model)
    if without_label and all(
        number(cell) is not None for cell in listing.labels
    ):  # the model may want it too
        whole = map(np.append, listing.samples, (_values([cell]) for cell in listing.labels), strict=True)
        arrays = spool_arrays(_stacked(whole), model.scratch, source)
        readings += _readings(Listing(table, without_label[0], listing.rows), arrays, model)
    return readings


def _input_value(cell: Any, spec: InputSpec) -> Array:
    if spec.dtype == "object":
        if cell is None:
            raise InputError(f"{spec.name} is empty")
        return np.array(cell if isinstance(cell, list | dict) else str(cell), object)
    listed = unpacked(cell)
    values = _values(listed if isinstance(listed, list) else [cell])
    is_whole = spec.dtype is None and np.asarray(listed).dtype.kind == "i"
    return (values if isinstance(listed, list) else values[0, ...]).astype(
        np.int64 if is_whole else np.float64
    )


def input_columns(table: Table, model: ModelInputs) -> dict[int, InputSpec] | None:
    """Where each input that the model needs has a column of its name, which can hold a whole sample."""
    found = {column: spec for spec in model.inputs if (column := table.find(spec.name)) is not None}
    required = [spec for spec in model.inputs if spec.required]
    if table.keys == ["text"] and [spec.dtype for spec in required] == ["object"]:
        return {0: required[0]}
    if not found or "features" in model.columns or not all(spec in found.values() for spec in required):
        return None
    column, spec = next(iter(found.items()))
    is_whole = spec.dtype == "object" or isinstance(unpacked(table.first_cells(column)[0]), list)
    return found if len(required) > 1 or is_whole else None


def by_inputs(table: Table, columns: dict[int, InputSpec], model: ModelInputs) -> list[Samples]:
    roles: Roles = {
        role: own for role, own in asked_roles(table, model).items() if role in ("label", "group")
    }
    if named := label_columns(table, model, "target", "class"):
        roles.setdefault("label", [column for column in named if column not in columns])
    shapes: list[tuple[int, ...]] = []

    def sample(cells: list[Any]) -> list[Array]:
        values = [_input_value(cells[column], spec) for column, spec in columns.items()]
        shapes[:] = shapes or [each.shape for each in values]
        if shapes != [each.shape for each in values]:
            raise InputError("its inputs differ in size from the first row's; pad them to one size")
        return values

    listing = Listing.of(table, roles | {"features": list(columns)}, model, sample)
    arrays = {
        spec.name: SpooledArray(listing.samples, place, first)
        for place, (spec, first) in enumerate(zip(columns.values(), listing.samples[0], strict=True))
    }
    return _readings(listing, arrays, model)
