"""One task for each row of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shim.errors import InvalidInputError
from shim.readers.rows import RowSource, read_table
from shim.readers.templates import TaskTemplate, columns_in, variables_in
from shim.task.model import Task, claims


@dataclass
class Rows:
    """The tasks of the good rows, and what is wrong with the others."""

    tasks: list[Task] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)  # from a task's name to its line in the file
    problems: list[str] = field(default_factory=list)


def expand(fields: Mapping[str, Any], source: RowSource) -> Rows:
    """Fill the fields from each row. A fault of the whole table is raised."""
    table = read_table(source, str(fields.get("name", "")), columns_in(fields), variables_in(fields))
    template, rows = TaskTemplate(fields, table.columns), Rows()
    claimed: dict[tuple[str, str], str] = {}
    for row in table.rows:
        try:
            if row.problem:
                raise InvalidInputError(row.problem)
            task = template.task(row.cells, row.name)
            claim(task, f"row {row.line}" if row.line and not source.grid else row.name, claimed)
        except InvalidInputError as error:
            rows.problems.append(row.fault(error))
        else:
            rows.tasks.append(task)
            rows.lines.update({row.name: row.line} if row.line else {})
    return rows


def claim(task: Task, label: str, claimed: dict[tuple[str, str], str]) -> None:
    """Refuse a work directory or an output address that an earlier task has."""
    for each in claims(task):
        what, value = each
        if each in claimed:
            raise InvalidInputError(f"{claimed[each]} also has {what} {value!r}. Put a {{{{column}}}} in it.")
        if what != "the name":  # checked for every row, even one that makes no task
            claimed[each] = label
