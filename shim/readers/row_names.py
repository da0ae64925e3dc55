"""Names for a table's rows, from cells that need not be unique or fit for a name."""

import hashlib
from collections.abc import Sequence

from shim.task import names

LONGEST_NAME = 170  # a step's name goes before it


def _digest(cells: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(cells).encode(errors="replace")).hexdigest()[:10]


def _can_name(text: str, longest: int = LONGEST_NAME) -> bool:
    try:
        return len(names.task_name(text).encode()) <= longest
    except ValueError:
        return False


def name_or_digest(cell: str) -> str:
    return cell if _can_name(cell) else _digest([cell])


def names_of(rows: Sequence[Sequence[str]], columns: Sequence[str]) -> tuple[list[str], str | None]:
    """A name for each row, and how they were made, unless they are just the first column.

    Rows that are the same throughout get the same name, and a row whose first cell is empty gets none.
    """
    named = [row for row in rows if row[0]]
    usable, distinct = 0, None
    for width in range(1, len(columns) + 1):
        found = ["-".join(filter(None, row[:width])) for row in named]
        if not all(_can_name(name, LONGEST_NAME if usable else names.MAX_SEGMENT_BYTES) for name in found):
            break
        count, usable = len(set(found)), width
        if count == len(named) or count == (distinct := distinct or len(set(map(tuple, named)))):
            how = f"{', '.join(columns[: width - 1])} and {columns[width - 1]}" if width > 1 else None
            return ["-".join(filter(None, row[:width])) if row[0] else "" for row in rows], how
    is_led = usable and all(_can_name(row[0]) for row in named)
    how = f"{columns[0]} and a digest of the row" if is_led else "a digest of the row"
    return [(f"{row[0]}-" if is_led else "") + _digest(row) if row[0] else "" for row in rows], how


def names_of_combinations(combinations: Sequence[Sequence[str]]) -> list[str]:
    """All the values are in each, so that a name stays when the grid gains a value."""
    found = [name_or_digest("-".join(values)) for values in combinations]
    return found if len(set(found)) == len(found) else list(map(_digest, combinations))
