"""Tasks' outputs and checkpoints as files on this machine, checked against their manifests."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from shim.errors import InvalidInputError, StoreError, some_of
from shim.formats import State, Stored
from shim.formats.records import number_and_digest, parse_generation
from shim.launcher import Tracker, executions
from shim.logs import log
from shim.plan import Attempt
from shim.results.ledger import Fetched, Ledger, ledger_of
from shim.store import SMALL, Store, concurrently, progress, with_progress
from shim.store.client import md5_of

MOST_GENERATIONS_TRIED = 4
_SPOILING = "Left out {task}, which did not succeed: {folder} holds its earlier results. Fetch into another directory."
Globs = str | Sequence[str]
Wanted = dict[Path, tuple[Stored, Fetched]]


class Fetching(NamedTuple):
    home: Path
    include: Globs
    force: bool
    remedy: str = "Fetch into another directory, or add --force."  # for a file that is in the way


def fetch(tracker: Tracker, how: Fetching, folders: Mapping[str, str], swept: Set[str]) -> tuple[list[Path], list[str]]:
    """Each task's outputs go into its folder. Returns the files, and the tasks that had to be left out.

    What an earlier fetch put there and the task no longer has is removed; for the `swept`, from any folder.
    """
    home, members = how.home, tracker.members
    attempts = {task: attempt for task in folders if (attempt := members[task].attempt)}
    if cleaned := [task for task, attempt in attempts.items() if attempt.batch.is_cleaned]:
        log.warning(f"`shim clean` has deleted the outputs in the work directories of {some_of(cleaned)}.")
    manifests = with_progress("Reading manifests", tracker.outputs, list(attempts.values()))
    succeeded = {task for task in attempts if tracker.assessment(task).state is State.SUCCEEDED}
    with ledger_of(tracker.services.state, home) as ledger:
        own = {path: each for path, each in ledger.of_tasks({*folders, *swept}) if each.token in members.batches}
        spoiling = {e.task for e in own.values() if e.is_result and folders.get(e.task) == e.folder} - succeeded
        for task in sorted(spoiling):
            log.warning(_SPOILING.format(task=task, folder=home / folders[task]))
        wanted = {}
        for (task, attempt), manifest in zip(attempts.items(), manifests, strict=True):
            deleted = tracker.keys.default_workdir(task) if attempt.batch.is_cleaned else "/"
            for stored in manifest if task not in spoiling else ():
                if not (stored.name.startswith("/") or stored.url.startswith(deleted)):  # the first is of a mount
                    md5 = "" if stored.is_directory else stored.md5
                    mark = Fetched(md5, attempt.batch.token, task, folders[task], task in succeeded)
                    wanted[home / folders[task] / stored.name] = stored, mark

        def is_gone(path: Path, old: Fetched) -> bool:
            """What `shim clean` has deleted from the store stays, since this is its only copy."""
            is_replaced = path in wanted and bool(wanted[path][1].md5) == bool(old.md5)
            is_kept = is_replaced or old.task in spoiling or members.batches[old.token].is_cleaned
            return not (how.include or is_kept) and (old.task in swept or old.folder == folders[old.task])

        gone = {path: old for path, old in own.items() if is_gone(path, old)}
        earlier = cache(lambda task: _digests_of(tracker, members[task].attempts) if task in succeeded else set())
        wanted = _included(wanted, how)
        if not how.force:
            _refuse_to_overwrite(ledger, wanted, earlier, how.remedy)
        ledger.add_batches(tracker.keys, {attempt.batch.token for attempt in attempts.values()})
        return _take(tracker.store, ledger, wanted, gone), sorted(spoiling)


def _digests_of(tracker: Tracker, attempts: Sequence[Attempt]) -> set[str]:
    """A fetch on another machine, or before the directory was moved, may have left these."""
    with suppress(StoreError):
        return {stored.md5 for attempt in attempts for stored in tracker.outputs(attempt)}
    return set()


def fetch_checkpoint(tracker: Tracker, task: str, how: Fetching) -> list[Path]:
    """Its newest generation, if it has one. A running task may delete one while it is being fetched."""
    attempt, tried, problem = tracker.members[task].last, set(), None
    while attempt and (new := [g for g in executions.generations(tracker.store, attempt) if g.url not in tried]):
        tried.add((found := new[0]).url)
        listed = Stored(False, 0, found.size, (number_and_digest(found.url) or (0, ""))[1], found.url, "")
        try:
            named = parse_generation(read_verified(tracker.store, listed), found.url)
            inside = (replace(each, name=f"{attempt.want.task.checkpoint}/{each.name}") for each in named)
            wanted = _included({how.home / each.name: (each, Fetched(each.md5)) for each in inside}, how)
            with ledger_of(tracker.services.state, how.home) as ledger:
                if not how.force:
                    _refuse_to_overwrite(ledger, wanted, lambda _: (), how.remedy)
                return _take(tracker.store, ledger, wanted, {})
        except StoreError as error:
            problem = error
            if len(tried) > MOST_GENERATIONS_TRIED:
                break
    if problem:
        raise problem
    return []


def _included(wanted: Wanted, how: Fetching) -> Wanted:
    """As in a .gitignore, a glob with no slash matches at any depth, and a directory brings all that is in it."""
    if not (globs := [how.include] if isinstance(how.include, str) else how.include):
        return wanted
    try:
        spec = GitIgnoreSpec.from_lines(glob.removeprefix("./") for glob in globs)
    except (ValueError, re.error) as error:
        raise InvalidInputError(f"--include: {error}. Write it like '*.bam'.") from None
    found = {p: (s, m) for p, (s, m) in wanted.items() if spec.match_file(s.name + ("/" if s.is_directory else ""))}
    if wanted and not found:
        names = some_of(list(dict.fromkeys(stored.name for stored, _ in wanted.values())))
        raise InvalidInputError(f"No output matches {', '.join(globs)}. The tasks stored {names}.")
    return found


def _take(store: Store, ledger: Ledger, wanted: Wanted, gone: Mapping[Path, Fetched]) -> list[Path]:
    """No file takes its place until all have arrived whole, so a failure leaves the directories as they were."""
    files = {path: stored for path, (stored, _) in wanted.items() if not stored.is_directory}
    staging = ledger.home / f".shim-{os.getpid()}"
    partials = {path: staging / str(number) for number, path in enumerate(files)}
    try:
        staging.mkdir(parents=True, exist_ok=True)
        with progress("Downloading outputs", sum(each.size for each in files.values()), in_bytes=True) as advance:
            concurrently(lambda path: _download(store, files[path], partials[path], advance), list(files))
        if removed := [str(path) for path in sorted(gone, reverse=True) if _remove(path, gone[path], ledger.home)]:
            log.info(f"Removed what the run no longer has: {some_of(removed, 3)}")
        for directory in {path.parent if path in files else path for path in wanted}:
            directory.mkdir(parents=True, exist_ok=True)
        now = time.time()  # for all alike, so that an index is not older than its data for having arrived first
        for path, (_, mark) in wanted.items():
            if path in files:
                os.utime(partials[path], (now, now))
                if path.is_dir():
                    raise IsADirectoryError(0, "it is a directory", str(path))
                shutil.move(partials[path], path)
            ledger.add(path, mark)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {error.filename}: {error.strerror}. Choose another directory.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return list(files)


def _refuse_to_overwrite(
    ledger: Ledger, wanted: Wanted, earlier: Callable[[str], Collection[str]], remedy: str
) -> None:
    """`earlier` gives the digests of all the files that a task has ever stored."""
    present = {path: new for path, (_, new) in wanted.items() if new.md5 and path.is_file()}
    found = zip(present.items(), concurrently(md5_of, list(present)), strict=True)
    differing = ((path, md5, new.task) for (path, new), md5 in found if md5 != new.md5)
    if edited := [str(path) for path, md5, task in differing if not (ledger.has(path, md5) or md5 in earlier(task))]:
        problem = f"This would overwrite {some_of(edited, 3)}, whose content the shim did not put there."
        raise InvalidInputError(f"{problem} {remedy}")


def _remove(path: Path, old: Fetched, home: Path) -> bool:
    """Unless it was edited, or has something in it. The directories that this leaves empty go too."""
    with suppress(OSError):
        if path.is_dir():
            path.rmdir()
        elif md5_of(path) == old.md5:
            path.unlink()
        for directory in path.relative_to(home).parents[:-1]:
            (home / directory).rmdir()
    return not path.exists()


def _download(store: Store, stored: Stored, path: Path, advance: Callable[[int], None]) -> None:
    for _ in range(2):
        if store.download(stored.url, path, stored.size, advance) == stored.md5:
            if stored.mode & 0o111:
                path.chmod(path.stat().st_mode | stored.mode & 0o111)
            return
    raise _not_as_stored(stored)


def read_verified(store: Store, stored: Stored) -> bytes:
    for _ in range(2):
        body = store.read(stored.url, stored.size + SMALL)
        if hashlib.md5(body, usedforsecurity=False).hexdigest() == stored.md5:
            return body
    raise _not_as_stored(stored)


def _not_as_stored(stored: Stored) -> StoreError:
    return StoreError(f"{stored.url} is not what the task stored: its digest differs from its manifest. Run it again.")
