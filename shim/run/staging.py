"""Resolving everything that a set of tasks reads, and reporting all that is missing at once."""

import os
import posixpath
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from shim.errors import InvalidInputError, StoreError, refuse_all
from shim.run import bundles
from shim.run.bundles import Bundle
from shim.run.catalog import Catalog
from shim.stage.parcels import NOTHING, Parcel, Staged
from shim.store.client import Store, concurrently
from shim.store.failures import DeniedError, UnreachableError
from shim.task import Image, ImageKind, Task, names
from shim.workdir.keys import RunKeys

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass(frozen=True)
class Request:
    """Named tasks to submit, and what their source already knows of them."""

    tasks: Sequence[Task]
    pack: int = 1
    lines: Mapping[str, int] = field(default_factory=dict)  # of a table, by task name
    problems: Sequence[str] = ()
    bundles: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by task name, from the run's record

    def label(self, task: Task) -> str:
        if task.name in self.lines:
            return f"row {self.lines[task.name or '']} ({task.name}): "
        return f"{task.name}: " if len(self.tasks) > 1 else ""


class _Wanted(NamedTuple):
    source: str
    file_name: str
    directory_name: str
    may_be_empty: bool = False


def stage(store: Store, run: RunKeys, request: Request) -> list[Staged]:
    """Uploads local inputs, but only once nothing at all is wrong."""
    tasks = request.tasks
    wanted = {each for task in tasks for each in _wanted(task)}
    catalog = Catalog(store, {each.source for each in wanted})
    parcels, faults = _try_all(lambda each: _find(catalog, each), wanted)
    _, bad_buckets = _try_all(lambda bucket: _check_bucket(store, bucket), {b for t in tasks for b in _destinations(t)})
    _, bad_images = _try_all(_check_image, {task.image for task in tasks})
    recorded = {url: Bundle(url, None) for known in request.bundles.values() for url in known.values()}
    with TemporaryDirectory() as temporary:
        sources = {source for task in tasks for source in _local(task, request)} - recorded.keys()
        packed, unreadable = _try_all(lambda source: bundles.pack(Path(source), run.root, Path(temporary)), sources)
        fault_of: dict[Hashable, str] = {**faults, **unreadable}  # type: ignore[dict-item]
        problems = [
            request.label(task) + fault_of[each]
            for task in tasks
            for each in (*_wanted(task), *_local(task, request))
            if each in fault_of
        ]
        refuse_all([*request.problems, *problems, *bad_buckets.values(), *bad_images.values(), *_unset_secrets(tasks)])
        uploaded = bundles.upload(store, recorded | packed)

    @cache
    def bundled(source: str, name: str) -> Parcel:
        return bundles.parcel_of(store, uploaded[source], name)

    def staged(task: Task) -> Staged:
        remote, local = map(parcels.__getitem__, _wanted(task)), _local(task, request)
        inputs = tuple(bundled(next(local), each.name) if each.is_local else next(remote) for each in task.inputs)
        mounts = tuple(next(remote) for mount in task.mounts if mount.is_s3)
        return Staged(task, task.workdir or run.default_workdir(task.name or ""), next(remote, NOTHING), inputs, mounts)

    return list(map(staged, tasks))


def _wanted(task: Task) -> Iterator[_Wanted]:
    """Inputs, then mounts, then a prepared work directory."""
    yield from (_Wanted(each.source, each.name, each.name) for each in task.inputs if not each.is_local)
    for mount in (mount for mount in task.mounts if mount.is_s3):
        yield _Wanted(mount.source, posixpath.basename(mount.target), "", may_be_empty=not mount.read_only)
    if task.workdir:
        yield _Wanted(task.workdir, "", "", may_be_empty=True)


def _local(task: Task, request: Request) -> Iterator[str]:
    """The path of each local input, or the address of the copy that the run's record names."""
    recorded = request.bundles.get(task.name or "", {})
    return (recorded.get(each.source, each.source) for each in task.inputs if each.is_local)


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


def _find(catalog: Catalog, wanted: _Wanted) -> Parcel:
    parcel = catalog.find(wanted.source, wanted.file_name, wanted.directory_name)
    if not parcel and not wanted.may_be_empty:
        raise InvalidInputError(f"{wanted.source} does not exist. Check the address, or upload it.")
    return parcel or NOTHING


def _check_bucket(store: Store, bucket: str) -> None:
    with suppress(DeniedError):  # keys may write where they cannot list
        next(store.objects(f"{names.S3}{bucket}/{names.PRIVATE}/"), None)


def _check_image(name: str | None) -> None:
    if name and Image.parse(name).kind is ImageKind.LOCAL and not Path(name).exists():
        raise InvalidInputError(f"The image {name} does not exist. Check the path.")


def _unset_secrets(tasks: Sequence[Task]) -> list[str]:
    needed = {name for task in tasks for name in task.secrets if name not in task.secret_env}
    return [f"The secret {name} is not set. Export it, and try again." for name in sorted(needed - os.environ.keys())]
