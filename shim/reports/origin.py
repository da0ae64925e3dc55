"""Which task made a fetched file or an object, and whether that has been changed since."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shim.errors import InvalidInputError, some_of
from shim.formats import Stored, UnreadableError
from shim.launcher import Services, Tracker, every_run
from shim.logs import printable
from shim.plan import Attempt
from shim.reports import show, wording
from shim.results.ledger import Trace, traces_at, traces_of
from shim.store import Object, concurrently
from shim.store.client import THREADS, md5_of
from shim.task import names


class _Maker(NamedTuple):
    tracker: Tracker
    attempt: Attempt
    ended: float


def origin_of(services: Services, file: str) -> dict[str, Any]:
    return {"file": file} | (_of_object if file.startswith(names.S3) else _of_file)(services, file)


def _facts(tracker: Tracker, attempt: Attempt, *, is_changed: bool) -> dict[str, Any]:
    return show.facts_of_attempt(tracker, attempt) | {
        "changed": is_changed,
        "is_result": attempt.has_succeeded,
        "is_latest": tracker.members[attempt.name].last is attempt,
    }


def _of_file(services: Services, file: str) -> dict[str, Any]:
    if not (path := Path(file)).is_file():
        raise InvalidInputError(f"{file} is no file. Give one file that was fetched, an s3:// object, or RUN[/TASK].")
    md5, here = md5_of(path), traces_at(services.state, path)
    trace = min(here, key=lambda trace: trace.md5 != md5) if here else _by_content(services, path, md5)
    tracker = Tracker(services.filled_in({}, root=trace.run.root), trace.run.name)
    tracker.refresh(ask_scheduler=False)
    batch, found = tracker.members.batches.get(trace.token), {"is_copy": not here}
    for attempt in batch.attempts if batch else ():
        if attempt.name == trace.task:
            return found | _facts(tracker, attempt, is_changed=trace.md5 != md5)
    return found | {"run": trace.run.name, "task": trace.task, "changed": trace.md5 != md5}


def _by_content(services: Services, path: Path, md5: str) -> Trace:
    """It may have been moved or copied."""
    alike = {f"{trace.run.name}/{trace.task}": trace for trace in traces_of(services.state, md5)}
    if not (alike and path.stat().st_size):
        problem = f"{path} is no output that was fetched on this machine, nor an unchanged copy of one."
        raise InvalidInputError(f"{problem} Give its s3:// address, or RUN[/TASK].")
    if len(alike) > 1:
        makers = some_of(sorted(alike))
        raise InvalidInputError(
            f"{path} may be a copy, but several tasks made that content: {makers}. Show one of them."
        )
    return next(iter(alike.values()))


def _of_object(services: Services, url: str) -> dict[str, Any]:
    if url.endswith("/") or not names.split_url(url)[1] or not (found := services.store.head(url)):
        raise InvalidInputError(f"There is no object {url}. Give the address of one file.")
    writers = []
    for maker, stored in _writers(services, found):
        if _is_unchanged(maker, found, stored):
            return {"is_copy": False} | _facts(maker.tracker, maker.attempt, is_changed=False)
        writers.append(maker)
    if not writers:
        root = services.settings.required_root
        raise InvalidInputError(f"No task of a run in {root} stored {url}. It is an input, or its run was cleaned.")
    last = max(writers, key=lambda maker: maker.ended)
    return {"is_copy": False} | _facts(last.tracker, last.attempt, is_changed=True)


def _writers(services: Services, found: Object) -> Iterator[tuple[_Maker, Stored]]:
    """The likeliest first, since thousands of tasks may share a destination and each manifest costs a request."""

    def stored_by(maker: _Maker) -> list[tuple[_Maker, Stored]]:
        with suppress(UnreadableError):
            return [(maker, each) for each in maker.tracker.outputs(maker.attempt) if each.url == found.url]
        return []

    makers = (maker for tracker in every_run(services) for maker in _may_have_written(tracker, found.url))
    ordered = sorted(makers, key=lambda maker: (maker.ended < found.modified, abs(maker.ended - found.modified)))
    for start in range(0, len(ordered), THREADS):
        for pairs in concurrently(stored_by, ordered[start : start + THREADS]):
            yield from pairs


def _may_have_written(tracker: Tracker, url: str) -> Iterator[_Maker]:
    for attempt in (each for member in tracker.members.values() for each in member.attempts if each.has_ended):
        places = (attempt.workdir.prefix, *attempt.want.destinations, *attempt.want.written_mounts)
        if any(names.overlap(url, place) for place in places):
            yield _Maker(tracker, attempt, max(note.written for note in attempt.notes))


def _is_unchanged(maker: _Maker, found: Object, stored: Stored) -> bool:
    """An ETag may be no MD5. Of an object that is newer than the task's end, only the bytes can then tell."""
    if found.size != stored.size:
        return False
    if found.etag == stored.md5 or ("-" in found.etag and found.modified < maker.ended):
        return True
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in maker.tracker.store.chunks(found.url):
        digest.update(chunk)
    return digest.hexdigest() == stored.md5


def origin_in_words(facts: dict[str, Any], *, has_every_file: bool = False) -> str:
    address = f"{facts['run']}/{facts['task']}"
    if facts["is_copy"]:
        first = f"{facts['file']} has the content of a file that {address} made."
    else:
        first = (
            f"{facts['file']} was made by {address}, and {'has' if facts['changed'] else 'has not'} been changed since."
        )
    if "state" not in facts:
        return printable(f"{first} That run has been cleaned, so its command and inputs are no longer known.")
    remarks = [] if facts["is_result"] else ["The attempt that made it did not succeed, so it may be partial."]
    if not facts["is_latest"]:
        latest = wording.typed("show", address)
        remarks.append(f"The task has been submitted again since. This is what ran then, and {latest} has the latest.")
    return "\n".join([*map(printable, (first, *remarks)), show.facts_in_words(facts, has_every_file=has_every_file)])
