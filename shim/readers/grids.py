"""`--grid NAME=a,b,c`: a row for each combination of values."""

import csv
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from shim.errors import InvalidInputError
from shim.readers.placeholders import column_key
from shim.readers.sheets import MAX_LINES

Grid = Mapping[str, list[str]]


def parse_grid(given: Iterable[str] | Mapping[str, Iterable[object]]) -> Grid:
    """From the flags' texts, or from Python's values."""
    grid: dict[str, list[str]] = {}
    for name, listed in given.items() if isinstance(given, Mapping) else map(_split, given):
        column, values = column_key(name), _values(listed) if isinstance(listed, str) else list(map(str, listed))
        if not (column and values and all(values)):
            raise InvalidInputError(f"--grid {name} has an empty name or value. Write it like --grid depth=2,4,8")
        if column in grid:
            raise InvalidInputError(f"--grid {name} is given twice. Put all its values in one.")
        for value in (value for value, count in Counter(values).items() if count > 1):
            raise InvalidInputError(f"--grid {name} has {value!r} twice. Keep one.")
        grid[column] = values
    refuse_too_many(grid, 1)
    return grid


def _split(flag: str) -> tuple[str, str]:
    name, _, values = flag.partition("=")
    return name, values


def _values(text: str) -> list[str]:
    """As in a CSV line, double quotes protect a comma."""
    return [value.strip() for line in csv.reader(text.splitlines(), skipinitialspace=True) for value in line]


def refuse_too_many(grid: Grid, rows: int) -> None:
    if (count := rows * math.prod(map(len, grid.values()))) > MAX_LINES:
        raise InvalidInputError(
            f"--grid makes {count:,} rows, and the limit is {MAX_LINES:,}. Split it into several runs."
        )
