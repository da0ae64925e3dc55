"""What a launcher is asked to do, and its tasks pinned to the content of their images and of all that they read."""

import getpass
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from shim.formats import OWN_PACKAGES, PACKAGES, Command, Contents, State, Want
from shim.inputs.resolve import Copies
from shim.job import Item, ResolvedTask
from shim.launcher.tracker import Tracker
from shim.plan.fingerprint import IMAGE, SECRET, contents_of, secret_digest, sources_of
from shim.plan.kinds import kinds_of
from shim.readers.local_files import VARIABLE, variables_in
from shim.readers.templates import cells_for
from shim.software.packages.environments import Environments
from shim.store import concurrently
from shim.task import Task, fixed_part, is_url, names

LARGEST_SCRIPT = 256 * 1024
MOST_SCRIPTS = 200  # in one input


@dataclass(frozen=True)
class Request:
    """Named tasks to bring up to date, and what their source already knows of them."""

    tasks: Sequence[Task]
    pack: int = 1
    unselected: Sequence[Task] = ()  # they are checked, and not run
    declares_members: bool = False  # any other task leaves the run
    forced: Collection[str] = ()
    relock: bool = False
    lines: Mapping[str, int] = field(default_factory=dict)  # of a table, by task name
    problems: Sequence[str] = ()
    command: Command = field(default_factory=Command)
    home: dict[str, Any] | None = None  # see Manner
    copies: Copies = field(default_factory=dict)
    recorded: Mapping[str, Want] = field(default_factory=dict)  # for tasks from the record, whose digests are kept
    is_turn: bool = False  # they were pending, and nobody may be there to read a refusal

    def label(self, name: str) -> str:
        if name in self.lines:
            return f"row {self.lines[name]} ({name}): "
        return f"{name}: " if len(self.tasks) > 1 else ""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A want, with the objects that a job would fetch for it."""

    resolved: ResolvedTask
    want: Want
    contents: Contents  # the want's; and once they are known, those of its parents' outputs
    is_forced: bool


def origin_here() -> str:
    with suppress(KeyError, OSError):  # a user with no name, or a directory that is gone
        return f"{getpass.getuser()}:{Path.cwd()}".encode(errors="replace").decode()
    return f"{os.getuid()}:"


def pin(
    tracker: Tracker, request: Request, tasks: Sequence[ResolvedTask], environments: Environments
) -> dict[str, Candidate]:
    """By name. A task from the record keeps its image, its packages, its secrets' digests and its origin."""
    images, origin, forced = tracker.services.images, origin_here(), set(request.forced)
    if not request.recorded:
        images.expect(tracker.keys.id, [each.task.name or "" for each in tasks])
    digest_of, in_file, in_store = cache(images.digest_of), cache(variables_in), _variables_in_store(tracker, tasks)
    alike = lru_cache(lambda *pairs: dict(pairs))  # one copy serves the rows that read the same
    kinds = kinds_of(each.task for each in tasks)

    def candidate(resolved: ResolvedTask) -> Candidate:
        from_store = in_store(resolved) if not request.recorded else set()
        if cells := from_store and cells_for(from_store, resolved.task.row):
            resolved = replace(resolved, task=resolved.task.replace(env=cells | resolved.task.env))
        task, contents = resolved.task, contents_of(resolved)
        name, earlier = task.name or "", request.recorded.get(task.name or "")
        if earlier:
            contents |= {key: value for key, value in earlier.contents.items() if key.startswith(SECRET)}
        for variable, value in task.secret_env.items():
            contents[SECRET + variable] = secret_digest(resolved.workdir, value.get_secret_value())
        has_its_image = earlier and (IMAGE in earlier.contents or tracker.assessment(name).state is State.SUCCEEDED)
        if earlier and has_its_image and f'"{task.image}"' in earlier.definition:
            contents |= {key: value for key, value in earlier.contents.items() if key == IMAGE}
        elif task.image and (digest := digest_of(task.image)):
            contents[IMAGE] = digest
        package_list = earlier.package_list if earlier else None
        if earlier:
            contents |= {key: value for key, value in earlier.contents.items() if key in (PACKAGES, OWN_PACKAGES)}
        elif task.has_packages:
            pinned = environments.pin(task, relock=request.relock)
            package_list, contents = pinned.key, contents | pinned.contents
        own_names = earlier.cache if earlier else None
        if task.cache and own_names is None:
            given = {"SHIM_RUN": tracker.keys.name, "SHIM_TASK": name, "SHIM_STEP": task.step}
            mentioned = from_store.union(VARIABLE.findall(f"{task.script} {task.command} {task.env}"))
            mentioned.update(*(in_file(each.source) for each in task.inputs if each.is_local))
            own_names = " ".join(f"{variable}={value}" for variable, value in given.items() if variable in mentioned)
        contents = alike(*contents.items())
        pairs = zip(task.inputs, resolved.inputs, strict=True)
        sent = ((each, found) for each, found in pairs if each.is_local or (is_url(each) and not found.is_url))
        want = Want(
            name,
            task.model_dump_json(exclude_defaults=True),
            contents,
            origin=earlier.origin if earlier else origin,
            step=task.step,
            parents=task.parents or None,
            workdir=task.workdir,
            own_markers=task.own_markers,
            bundles={each.source: found.items[0].url for each, found in sent if found.items} or None,
            package_list=package_list,
            cache=own_names if task.cache and not resolved.unchecked_inputs else None,
            kind=(earlier and earlier.kind if task.is_auto_sized else None) or kinds.get(name),
            has_every_cell=bool(earlier and earlier.has_every_cell),
        )
        return Candidate(resolved, want, contents, name in forced)

    return {each.task.name or "": candidate(each) for each in tasks}


def _variables_in_store(tracker: Tracker, tasks: Sequence[ResolvedTask]) -> Callable[[ResolvedTask], set[str]]:
    """The shim's variables that a task's scripts in the store mention: the small files that all its step reads."""
    known: dict[int, set[str]] = {}
    sizes = Counter(each.task.step for each in tasks)
    uses = Counter((each.task.step, id(found)) for each in tasks for found in (*each.inputs, *each.mounts))

    def read(item: Item) -> list[str]:
        store = tracker.store.other(name) if (name := tracker.store.settings.store_of(item.url)) else tracker.store
        return VARIABLE.findall(b"".join(store.chunks(item.url)).decode("latin-1"))

    def mentioned(resolved: ResolvedTask) -> set[str]:
        task = resolved.task
        stored = (s.found for s in sources_of(resolved) if s.address.startswith(names.S3) and (task.cache or task.row))
        shared = [found for found in stored if uses[task.step, id(found)] >= sizes[task.step]]
        for found in (found for found in shared if id(found) not in known):
            small = [item for item in found.items if 0 < item.size <= LARGEST_SCRIPT]
            known[id(found)] = set().union(*concurrently(read, small[:MOST_SCRIPTS]))
        return set().union(*(known[id(found)] for found in shared))

    return mentioned


def lacking_secrets(tracker: Tracker, tasks: Sequence[Task], recorded: Mapping[str, Want]) -> list[str]:
    """Those that this process does not have, or has with another value than the one that was submitted."""

    def problems(task: Task) -> Iterator[str]:
        for name in task.secrets:
            value = task.secret_env[name].get_secret_value() if name in task.secret_env else os.environ.get(name)
            want = recorded.get(task.name or "")
            if value is None:
                yield f"The secret {name} is not set. Export it, and try again."
            elif want and (digest := want.contents.get(SECRET + name)):
                workdir = want.workdir or tracker.keys.default_workdir(want.name)
                if digest != secret_digest(workdir, value):
                    yield f"{name} has changed since it was submitted. Export the same value, or repeat `shim run`."

    return sorted({problem for task in tasks if task.secrets for problem in problems(task)})


def changed_inputs(tracker: Tracker, request: Request, asked: Mapping[str, Candidate]) -> dict[str, list[str]]:
    """By task, what has changed while it was pending. Its result would not go with those of the tasks before it."""

    @cache
    def written_by_the_run() -> set[str]:
        tasks = [tracker.members[name].want.task for name in tracker.members.present()]
        return {tracker.keys.prefix, *(place for task in tasks for place in task.written_places)}

    @cache
    def is_foreign(source: str) -> bool:
        return not any(names.overlap(fixed_part(source), place) for place in written_by_the_run())

    faults = {}
    for name, now in asked.items():
        want = request.recorded[name]
        for key, source, found, _ in sources_of(now.resolved):
            is_known = want.older_digests is None or (found.is_file and not found.is_url and key in want.contents)
            is_changed = is_known and want.contents.get(key) != now.contents.get(key)
            if is_changed and not source.startswith(("/", names.STEP)) and is_foreign(source):
                faults[name] = [f"{source} has changed since the task was submitted. Run it again."]
    return faults
