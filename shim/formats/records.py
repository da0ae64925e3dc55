"""What one execution leaves under `.shim/`: its progress, its record, and the lists of its outputs and checkpoints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import BaseModel

from shim.formats.states import Cause, State
from shim.formats.versions import check_format, opened, reading
from shim.task import names

MAX_RECORD_BYTES = 64 * 1024
MAX_MANIFEST_BYTES = 512 * 2**20
_MANIFEST = "shim-manifest "
MANIFEST_HEADER = f"{_MANIFEST}1\n"
SAVE_AND_RESTART = 85
CHECKPOINT_FORMAT = 2
_ESCAPES = {"\\": "\\", "t": "\t", "n": "\n"}


class _Versioned(BaseModel, frozen=True):
    @classmethod
    def parse(cls, body: bytes, url: str) -> Self:
        with opened(body, url) as fields:
            return cls.model_validate(fields)


class Progress(_Versioned, frozen=True):
    """Bytes moved of those to move; or, while the command runs, its peak memory of the slot's. 0 is unknown."""

    phase: Literal["fetch", "run", "upload"]
    bytes: int
    of_bytes: int


class Record(_Versioned, frozen=True):
    """Durations come from the worker's monotonic clock, so a wrong wall clock cannot bend them."""

    token: str
    execution: str
    host: str
    failed_host: str = ""
    """Where the job's previous start failed, if the worker may be to blame."""
    staging: str
    """`fetch` or `mount`."""
    state: State
    """`queued` means that the task will run again."""
    cause: Cause | None
    exit_code: int | None
    fetch_ms: int
    run_ms: int
    upload_ms: int
    peak_memory_kb: int
    """0 if nothing measured it."""
    cpu_ms: int | None = None
    """Of the command. The first two releases did not measure it."""
    disk_kb: int
    slot_memory_mb: int
    """What the worker granted. This and the next are 0 if it does not say."""
    slot_disk_kb: int


@dataclass(frozen=True, slots=True)
class Stored:
    """One line of a manifest. The name is absolute for a file written back from a mount."""

    is_directory: bool
    mode: int
    size: int
    md5: str
    url: str
    name: str


def manifest_text(outputs: Iterable[Stored]) -> bytes:
    lines = (f"{'d' if s.is_directory else 'f'}\t{s.mode:o}\t{s.size}\t{s.md5}\t{s.url}\t{s.name}\n" for s in outputs)
    return "".join([MANIFEST_HEADER, *lines]).encode()


def parse_manifest(body: bytes, url: str) -> list[Stored]:
    with reading(url):
        header, *lines, end = body.decode(errors="replace").split("\n")
        check_format(int(header.removeprefix(_MANIFEST)), url)
        if end:
            raise ValueError("cut short")
        return [_stored(*line.split("\t")) for line in lines]


def _stored(kind: str, mode: str, size: str, md5: str, url: str, name: str) -> Stored:
    if ".." in name.split("/") or not url.startswith(names.S3):
        raise ValueError("not a path that a task could have stored")
    return Stored(kind == "d", int(mode, 8) & 0o777, int(size), md5, url, name)


def number_and_digest(url: str) -> tuple[int, str] | None:
    found = re.search(r"/generation\.(\d+)\.([0-9a-f]{32})$", url)
    return (int(found[1]), found[2]) if found else None


def parse_generation(body: bytes, url: str) -> list[Stored]:
    """Its files and directories. Symbolic links, FIFOs and the outputs that were saved with it are left out."""
    with reading(url):
        header, *lines = body.decode(errors="surrogateescape").rstrip("\n").split("\n")
        check_format(version := int(header.split()[1]), url, CHECKPOINT_FORMAT)
        found: dict[str, Stored] = {}
        for kind, mode, size, md5, address, name, _ in (line.split("\t") for line in lines):
            path = name if version == 1 else re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], name)
            if ".." in path.split("/") or (version == 1 and path.startswith("/")):
                raise ValueError("not a path that a task could have saved")
            if kind == "h":
                found[name] = replace(found[address], name=path)
            elif kind in ("f", "d"):
                found[name] = Stored(kind == "d", int(mode, 8) & 0o777, int(size), md5, address, path)
        return [each for name, each in found.items() if not name.startswith("/")]
