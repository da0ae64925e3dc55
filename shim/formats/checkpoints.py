"""A generation of a checkpoint: the list of its files, whose name holds its number and its digest."""

import re

from shim.formats.records import Stored
from shim.formats.versions import check_format, reading

GENERATION = "generation."
SAVE_AND_RESTART = 85


def number_and_digest(url: str) -> tuple[int, str] | None:
    found = re.search(r"/generation\.(\d+)\.([0-9a-f]{32})$", url)
    return (int(found[1]), found[2]) if found else None


def parse_generation(body: bytes, url: str) -> list[Stored]:
    """Its files and directories. Links are left out."""
    with reading(url):
        header, *lines = body.decode(errors="surrogateescape").rstrip("\n").split("\n")
        check_format(int(header.removeprefix("shim-checkpoint ")), url)
        entries = [line.split("\t") for line in lines]
        if any(".." in name.split("/") or name.startswith("/") for *_, name, _ in entries):
            raise ValueError("not a path that a task could have saved")
        return [
            Stored(kind == "d", int(mode, 8) & 0o777, int(size), md5, address, name)
            for kind, mode, size, md5, address, name, _ in entries
            if kind != "l"
        ]
