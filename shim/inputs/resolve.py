"""Resolving everything that a set of tasks reads, and reporting all that is missing at once."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

from shim.errors import InvalidInputError, StoreError, refuse_all
from shim.formats.keys import RunKeys
from shim.inputs import bundles
from shim.inputs.bundles import Bundle
from shim.inputs.claims import Claim
from shim.inputs.s3_inputs import S3Inputs
from shim.inputs.url_inputs import find_url
from shim.job.fetch_list import NOTHING, FetchList, ResolvedTask
from shim.settings import Settings
from shim.store.client import Store, concurrently
from shim.store.failures import DeniedError, UnreachableError
from shim.task import Image, ImageKind, Mount, Task, names
from shim.task.model import refuse_overlap
from shim.task.paths import GLOB, is_named, is_url, may_be_glob

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_NO_WILDCARD = "{} is written to, so its * cannot be a wildcard."


@dataclass(frozen=True)
class Request:
    """Named tasks to submit, and what their source already knows of them."""

    tasks: Sequence[Task]
    pack: int = 1
    lines: Mapping[str, int] = field(default_factory=dict)  # of a table, by task name
    problems: Sequence[str] = ()
    bundles: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by task name, from the run's record
    home: dict[str, Any] | None = None  # see Submission
    is_whole: bool = False  # a pipeline, which replaces whatever else the run had
    is_docker_line: bool = False
    waited_in: Mapping[str, str] = field(default_factory=dict)  # for tasks whose turn has come, their batches' tokens

    def label(self, task: Task) -> str:
        if task.name in self.lines:
            return f"row {self.lines[task.name or '']} ({task.name}): "
        return f"{task.name}: " if len(self.tasks) > 1 else ""


class FaultyTasksError(InvalidInputError):
    """Some tasks whose turn has come cannot be given their inputs. The others can."""

    def __init__(self, faults: Mapping[str, str]) -> None:
        super().__init__(next(iter(faults.values())))
        self.faults = faults


class _Wanted(NamedTuple):
    source: str
    file_name: str
    directory_name: str
    matches_in: str = ""  # the directory for a wildcard's matches
    is_written: bool = False
    is_optional: bool = False


def resolve(store: Store, run: RunKeys, request: Request, claim: Claim | None) -> list[ResolvedTask]:
    """Uploads local inputs, but only with a claim, and once nothing at all is wrong. Other tasks' outputs are left."""
    tasks = request.tasks
    wanted = {each for task in tasks for each in _wanted(task)}
    settings, by_store = store.settings, defaultdict(set)
    for each in wanted:
        by_store[settings.store_of(each.source)].add(each.source)
    s3_inputs = S3Inputs(store, by_store.pop(None, ()))
    finders = {None: s3_inputs} | {name: S3Inputs(store.other(name), urls) for name, urls in by_store.items()}
    fetch_lists, faults = _try_all(lambda each: _find(finders[settings.store_of(each.source)], each), wanted)
    by_url = {each for task in tasks for each in task.inputs if is_url(each)}
    urls, dead = _try_all(partial(find_url, submit_anyway=settings.submit_anyway), by_url)
    _, bad_buckets = _try_all(lambda bucket: _check_bucket(store, bucket), {b for t in tasks for b in _destinations(t)})
    _, bad_places = _try_all(lambda url: _check_destination(s3_inputs, url), {u for t in tasks for u in _starred(t)})
    recorded = {url: Bundle(url, None) for known in request.bundles.values() for url in known.values()}
    with TemporaryDirectory() as temporary:
        sources = {source for task in tasks for source in _local(task, request)} - recorded.keys() - {""}
        packed, unreadable = _try_all(lambda source: bundles.pack(Path(source), run.root, Path(temporary)), sources)
        fault_of: dict[Hashable, str] = {**faults, **unreadable, **dead}  # type: ignore[dict-item]
        read = (
            (t, each) for t in (tasks if fault_of else ()) for each in (*_wanted(t), *_local(t, request), *t.inputs)
        )
        faulty = [(task, fault_of[each]) for task, each in read if each in fault_of]
        faulty += [(task, fault) for task in tasks for fault in _unusable(task, settings, fetch_lists)]
        if faulty and request.waited_in:
            raise FaultyTasksError({task.name or "": fault for task, fault in faulty})
        problems = [request.label(task) + fault for task, fault in faulty]
        refuse_all([*request.problems, *problems, *bad_buckets.values(), *bad_places.values(), *lacking_here(tasks)])
        if claim:
            claim.take({bundle.url for bundle in (recorded | packed).values()})
        uploaded = (bundles.upload if claim else bundles.look_up)(store, recorded | packed)

    @cache
    def bundled(source: str, name: str) -> FetchList:
        return bundles.fetch_list_of(store, uploaded[source], name) if source else NOTHING

    def resolve_one(task: Task) -> ResolvedTask:
        remote, local = map(fetch_lists.__getitem__, _wanted(task)), _local(task, request)
        inputs = tuple(
            bundled(next(local), each.name)
            if each.is_local
            else NOTHING
            if each.parent
            else urls[each]
            if is_url(each)
            else next(remote)
            for each in task.inputs
        )
        mounts = tuple(next(remote) for mount in task.mounts if mount.is_s3)
        return ResolvedTask(
            task, task.workdir or run.default_workdir(task.name or ""), next(remote, NOTHING), inputs, mounts
        )

    resolved = list(map(resolve_one, tasks))
    refuse_all(
        [
            request.label(each.task) + clash
            for each in resolved
            if not each.task.parents and (clash := clash_of_matches(each))
        ]
    )
    return resolved


def clash_of_matches(resolved: ResolvedTask) -> str | None:
    try:
        if any(may_be_glob(source) for source in resolved.task.inputs):
            refuse_overlap("inputs", [names.relative_path(name) for name in resolved.input_names])
    except ValueError as error:
        return f"{error} With -i NAME=PATTERN, the matches go into the directory NAME."
    return None


def _unusable(task: Task, settings: Settings, found: Mapping[_Wanted, FetchList]) -> Iterator[str]:
    if settings.stores:
        written = [
            task.workdir,
            *(o.destination for o in task.outputs),
            *(m.source for m in task.mounts if not m.read_only),
        ]
        for url in filter(None, written):
            if name := settings.store_of(url):
                yield f"{url} is in the store {name}, which is only read. Write to the root's store, or add :ro."
    for mount in (mount for mount in task.mounts if mount.is_s3 and mount.target in task.scratch_directories):
        if found.get(_mounted(mount), NOTHING).is_file:
            yield (
                f"{mount.source} is one file, and HTCondor can mount only directories. Take it with -i, or mount its "
                f"folder. Or make {posixpath.dirname(mount.target)} a scratch directory (--tmpfs on a docker line), "
                "which hides what the image has there."
            )


def _mounted(mount: Mount) -> _Wanted:
    return _Wanted(mount.source, posixpath.basename(mount.target), "", is_written=not mount.read_only)


def _wanted(task: Task) -> Iterator[_Wanted]:
    """Inputs, then mounts, then a prepared work directory."""
    for each in (each for each in task.inputs if each.source.startswith(names.S3)):
        yield _Wanted(each.source, each.name, each.name, each.name if is_named(each) else "", is_optional=each.optional)
    yield from (_mounted(mount) for mount in task.mounts if mount.is_s3)
    if task.workdir:
        yield _Wanted(task.workdir, "", "", is_written=True)


def _local(task: Task, request: Request) -> Iterator[str]:
    """The path of each local input, or the address of the copy that the run's record names; or "" if it is left out."""
    recorded = request.bundles.get(task.name or "")
    for each in (each for each in task.inputs if each.is_local):
        is_absent = each.optional and (recorded is not None or not os.path.lexists(each.source))
        yield (recorded or {}).get(each.source, "" if is_absent else each.source)


def _destinations(task: Task) -> Iterator[str]:
    return (names.split_url(output.destination)[0] for output in task.outputs if output.destination)


def _try_all(action: Callable[[K], V], keys: Iterable[K]) -> tuple[dict[K, V], dict[K, str]]:
    results: dict[K, V] = {}
    faults: dict[K, str] = {}

    def attempt(key: K) -> None:
        try:
            results[key] = action(key)
        except UnreachableError:
            raise
        except (InvalidInputError, StoreError) as error:
            faults[key] = str(error)

    concurrently(attempt, list(keys))
    return results, faults


def _find(s3_inputs: S3Inputs, wanted: _Wanted) -> FetchList:
    fetch_list = s3_inputs.find(wanted.source, wanted.file_name, wanted.directory_name)
    if fetch_list or (wanted.is_written and "*" not in wanted.source):
        return fetch_list or NOTHING
    if wanted.is_written:
        raise InvalidInputError(
            _NO_WILDCARD.format(wanted.source) + " Name a folder, or take the matches with -i or :ro."
        )
    is_glob = GLOB.search(wanted.source)
    if (is_glob and (fetch_list := s3_inputs.match(wanted.source, wanted.matches_in))) or wanted.is_optional:
        return fetch_list or NOTHING
    problem = ", and matches nothing. Check the address." if is_glob else ". Check the address, or upload it."
    raise InvalidInputError(f"{wanted.source} does not exist{problem}")


def _starred(task: Task) -> Iterator[str]:
    return (
        each.destination for each in task.outputs if each.destination and "*" in each.destination and not each.literal
    )


def _check_destination(s3_inputs: S3Inputs, url: str) -> None:
    if not s3_inputs.find(url, "file", ""):
        raise InvalidInputError(_NO_WILDCARD.format(url) + " Name the folder, or write `literal: true` to mean a *.")


def _check_bucket(store: Store, bucket: str) -> None:
    if store.settings.store_of(f"{names.S3}{bucket}"):
        return
    with suppress(DeniedError):  # keys may write where they cannot list
        next(store.objects(f"{names.S3}{bucket}/{names.PRIVATE}/"), None)


def lacking_here(tasks: Sequence[Task]) -> list[str]:
    """What these tasks need of the launcher's own machine and environment, and would not get."""
    images = (name for name in {task.image for task in tasks} if name and Image.parse(name).kind is ImageKind.LOCAL)
    secrets = {name for task in tasks for name in task.secrets if name not in task.secret_env}
    return [
        *(f"The image {name} does not exist. Check the path." for name in sorted(images) if not Path(name).exists()),
        *(f"The secret {name} is not set. Export it, and try again." for name in sorted(secrets - os.environ.keys())),
    ]
