"""A task's logs and outputs."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from shim.errors import InvalidInputError, StoreError
from shim.run import evidence
from shim.run.meter import metered
from shim.run.tracker import Tracker
from shim.store.client import Store, concurrently
from shim.workdir.notes import LAUNCHER
from shim.workdir.records import Stored

TAIL_BYTES = 4000


def stream_url(tracker: Tracker, task: str, stream: str) -> str:
    """The log of the execution that decided the task, which no straggler can overwrite; or else the latest."""
    placement = tracker.ledger.current[task]
    note = tracker.verdict(placement).note
    return placement.workdir.stream(stream, note.execution if note and note.execution != LAUNCHER else None)


def read_stream(tracker: Tracker, task: str, stream: str, start: int = 0) -> Iterator[bytes]:
    return tracker.store.chunks(stream_url(tracker, task, stream), start)


def last_lines(tracker: Tracker, task: str, stream: str, count: int) -> list[str]:
    found = tracker.store.head(stream_url(tracker, task, stream))
    tail = b"".join(tracker.store.chunks(found.url, max(0, found.size - TAIL_BYTES))) if found else b""
    return tail.decode(errors="replace").rstrip().splitlines()[-count:]


def outputs(tracker: Tracker, task: str) -> list[Stored]:
    placement = tracker.ledger.current[task]
    return evidence.manifest(tracker.store, placement, tracker.verdict(placement).note)


def fetch(tracker: Tracker, directories: dict[str, Path]) -> list[Path]:
    """Download each task's outputs into its directory, checked against its manifest. Returns the files."""
    manifests = concurrently(lambda task: outputs(tracker, task), list(directories))
    wanted = [
        (stored, directory / stored.name)
        for directory, manifest in zip(directories.values(), manifests, strict=True)
        for stored in manifest
        if not stored.name.startswith("/")  # written back from a mount
    ]
    try:
        return _download_all(tracker.store, wanted)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {error.filename}: {error.strerror}. Choose another directory.") from None


def _download_all(store: Store, wanted: Sequence[tuple[Stored, Path]]) -> list[Path]:
    for stored, path in wanted:
        (path if stored.is_directory else path.parent).mkdir(parents=True, exist_ok=True)
    files = [(stored, path) for stored, path in wanted if not stored.is_directory]
    with metered("Downloading outputs", sum(stored.size for stored, _ in files)) as advance:
        concurrently(lambda each: _download(store, *each, advance), files)
    return [path for _, path in files]


def _download(store: Store, stored: Stored, path: Path, advance: Callable[[int], None]) -> None:
    partial = path.with_name(f".shim-{hashlib.sha256(path.name.encode()).hexdigest()[:16]}")
    try:
        for _ in range(2):
            store.download(stored.url, partial, advance)
            with partial.open("rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
            if digest == stored.md5:
                partial.chmod(partial.stat().st_mode & 0o666 | stored.mode & 0o111)
                partial.replace(path)
                return
    finally:
        partial.unlink(missing_ok=True)
    raise StoreError(f"{stored.url} is not what the task stored: its digest differs from the manifest's. Run it again.")
