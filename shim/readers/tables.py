"""One task for each row of a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shim.errors import InvalidInputError, did_you_mean
from shim.logs import log
from shim.readers.placeholders import column_key
from shim.readers.sheets import Row, Sheet, read_sheet
from shim.readers.templates import TaskTemplate, columns_in, variables_in
from shim.readers.text import refusal
from shim.task.model import Task, claims

_TOTALS = ("total", "totals", "subtotal", "grand total", "sum")
_IF_HEADLESS = "If the table has no header, name its columns with --columns."


@dataclass
class Rows:
    """The tasks of the good rows, and what is wrong with the others."""

    tasks: list[Task] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)  # from a task's name to its line in the file
    problems: list[str] = field(default_factory=list)


def expand(fields: Mapping[str, Any], table: Path, only: Collection[str] = (), columns: Sequence[str] = ()) -> Rows:
    """Fill the fields from each row, or from the rows named in `only`. A fault of the whole table is raised.

    `columns` are the headings of a table that has no header.
    """
    sheet = _open(table, fields, columns)
    template = TaskTemplate(fields, sheet.columns)
    rows, only = Rows(), frozenset(only)
    seen: dict[str, int] = {}
    claimed: dict[tuple[str, str], int] = {}
    for record in sheet.rows:
        cells = dict.fromkeys(sheet.columns, "") | dict(zip(sheet.columns, record.cells, strict=False))
        name = template.name.fill(cells)
        first_line = seen.setdefault(name, record.line)
        if only and name not in only:
            continue
        try:
            _check_shape(record, sheet.header)
            if not name:
                raise InvalidInputError("the cell that names the task is empty. Fill it in.")
            if first_line != record.line:
                raise InvalidInputError(f"row {first_line} has the same name. Give each row its own.")
            task = template.task(cells)
            _claim(task, record.line, claimed)
        except InvalidInputError as error:
            rows.problems.append(f"row {record.line} ({_shown(name)}): {error}")
        else:
            rows.tasks.append(task)
            rows.lines[name] = record.line
    if not seen:
        problem = "has no rows." if columns else "is a header with no rows below it."
        raise refusal(
            table, sheet.header.line, f"{problem} Add a row for each task. {'' if columns else _IF_HEADLESS}".strip()
        )
    for name in sorted(only - seen.keys()):
        raise refusal(table, None, f"no row is named {name!r}.{did_you_mean(name, seen) or ' Check --only.'}")
    return rows


def _open(table: Path, fields: Mapping[str, Any], columns: Sequence[str]) -> Sheet:
    wanted = columns_in(fields)
    sheet = read_sheet(table, wanted, variables_in(fields), columns)
    for column in sorted(wanted.difference(sheet.columns)):
        remedy = did_you_mean(column, sheet.columns) or f" Use one of {_shown(', '.join(sheet.columns), 300)}."
        if columns:
            raise InvalidInputError(f"--columns names no column {column!r}.{remedy}")
        raise refusal(table, sheet.header.line, f"the header has no column {column!r}.{remedy} {_IF_HEADLESS}")
    if sheet.has_title:
        log.info(f"{table}: taking line {sheet.header.line} as the header, and skipping what is above it.")
    return sheet


def _check_shape(record: Row, header: Row) -> None:
    found, expected = len(record.cells), len(header.cells)
    if found != expected:
        remedy = "Quote a cell that holds the separator." if found > expected else "Add the missing ones."
        raise InvalidInputError(
            f"{'the header' if header.line else '--columns'} has {expected} cells, and this row {found}. {remedy}"
        )
    if not header.line and list(map(column_key, record.cells)) == list(map(column_key, header.cells)):
        raise InvalidInputError("this row is a header. Leave out --columns.")
    if record.cells == header.cells:
        raise InvalidInputError("this row repeats the header. Remove it.")
    if record.cells[0].lower().rstrip(":") in _TOTALS and not all(record.cells):
        raise InvalidInputError("this row looks like a spreadsheet's total. Remove it, or fill in all its cells.")


def _claim(task: Task, line: int, claimed: dict[tuple[str, str], int]) -> None:
    for claim in claims(task):
        what, value = claim
        if claim in claimed:
            raise InvalidInputError(f"row {claimed[claim]} also has {what} {value!r}. Put a {{{{column}}}} in it.")
        if what != "the name":  # checked for every row, even one that makes no task
            claimed[claim] = line


def _shown(text: str, most: int = 80) -> str:
    return text if text.isprintable() and len(text) <= most else repr(text[:most])
