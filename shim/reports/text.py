"""Plain text for a terminal."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """A task's own words must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned plain text, which `grep` and `cut` can read too."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
