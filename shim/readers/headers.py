"""Whether a table's first line is a header, or a row that would be lost by taking it for one."""

import re
from collections.abc import Sequence, Set
from pathlib import Path

from shim.logs import log
from shim.readers.placeholders import column_key
from shim.readers.text import refusal

_USUAL_HEADINGS = re.compile(r"(.*_)?(name|id|sample|file|filename|path|input|task|seed|url|subject|accession)s?")
_KINDS = {
    "number": re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?"),
    "path": re.compile(r"(\w+://|[.~]*/)\S.*|\S*/\S*\.\w+"),
    "file": re.compile(r"\S.*\.[A-Za-z]\w{0,7}"),
}


def check_header(path: Path, line: int, header: Sequence[str], rows: Sequence[Sequence[str]], used: Set[str]) -> None:
    """`used` are the columns that the task names, which only a header could supply."""
    if any(key in used and not key[:1].isdigit() for key in map(column_key, header)):
        return
    votes = [
        _looks_like_data(cell, [row[at] for row in rows if row[at:] and row[at]]) for at, cell in enumerate(header)
    ]
    unsure = (cell for cell, vote in zip(header, votes, strict=True) if not vote)
    is_usual = any(_USUAL_HEADINGS.fullmatch(column_key(cell)) for cell in unsure)
    if is_usual or votes.count(False) > votes.count(True):
        return
    first = ", ".join(header)[:80]
    remedy = f"Name the columns with --columns {'file' if len(header) == 1 else ','.join('abcdef'[: len(header)])}."
    if True in votes:
        raise refusal(path, line, f"seems to have no header: its first line, {first!r}, looks like data. {remedy}")
    log.warning(f"{path}: taking {first!r} as the header. If it is a task instead: {remedy}")


def _looks_like_data(heading: str, cells: Sequence[str]) -> bool | None:
    """None if the column does not tell, as with plain words."""
    shape, shapes = _shape(heading), set(map(_shape, cells))
    if shape == "<path>" or (shape in shapes and "<" in shape):
        return True
    is_plain_above_patterns = cells and "<" not in shape and all("<" in each for each in shapes)
    return False if is_plain_above_patterns else None


def _shape(cell: str) -> str:
    """What cells of one kind have in common: `<file>.dat`, `<number>` or `srr<9>`. A plain word is itself."""
    kind = next((name for name, pattern in _KINDS.items() if pattern.fullmatch(cell)), None)
    if kind:
        return f"<{kind}>" + (cell[cell.rindex(".") :].lower() if kind == "file" else "")
    return re.sub(r"\d+", "<9>", cell.lower())
