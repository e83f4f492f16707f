"""The rows of a table, by the part that each column plays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core import InputError
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import IDENTITY, Samples, digest
from harness.inputs.data.spools import Spool
from harness.inputs.data.tables.cell_labels import label_by_cells
from harness.inputs.data.tables.roles import Roles, unread_columns
from harness.inputs.data.tables.table import Row, Table

LINE, SAMPLE, LABEL, GROUP = range(4)


def group_numbers(names: Iterable[Any]) -> Any:
    return np.fromiter((digest(str(name).encode()) for name in names), IDENTITY).view(np.int64)[::2].copy()


@dataclass(frozen=True)
class Listing:
    table: Table
    roles: Roles
    rows: Spool

    @classmethod
    def of(
        cls, table: Table, roles: Roles, model: ModelInputs, sample: Callable[[list[Any]], Any]
    ) -> Listing:
        """`sample` makes one of a row's cells."""

        def parts(row: Row) -> tuple[Any, ...]:
            line, cells = row
            labels = [cells[column] for column in roles.get("label", ())]
            group = cells[roles["group"][0]] if "group" in roles else 0
            try:
                if group in (None, ""):
                    raise InputError("the group is empty")
                return line, sample(cells), labels[0] if len(labels) == 1 else labels, group
            except InputError as error:
                raise InputError(f"{table.place(line)}: {error}") from None

        return cls(table, roles, Spool(map(parts, table.rows()), model.scratch, table.source))

    @property
    def samples(self) -> Spool:
        return self.rows.field(SAMPLE)

    @property
    def lines(self) -> Spool:
        return self.rows.field(LINE)

    @property
    def labels(self) -> Spool:
        return self.rows.field(LABEL)

    def complete(self, samples: Samples, model: ModelInputs, with_labels: bool = True) -> None:
        table, roles = self.table, self.roles
        if table.headings:
            samples.table_columns = {role: [*map(table.name, columns)] for role, columns in roles.items()}
        if unread := unread_columns(table, roles):
            samples.notes.append(f"These columns of {table.source} were not read: {table.names(unread)}.")
        if "group" in roles:
            samples.groups = group_numbers(self.rows.field(GROUP))
        if with_labels and (columns := roles.get("label")):
            if len(columns) > 1 and model.task_name == "multi-label":
                samples.classes = samples.classes or [*map(table.name, columns)]
            label_by_cells(
                samples, self.labels, model, self.samples, table.class_names.get(table.name(columns[0]))
            )
