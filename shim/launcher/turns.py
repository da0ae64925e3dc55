"""Submitting tasks from the record: those whose turn has come, and those that a user asks to retry."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import SecretStr

from shim.errors import InvalidInputError, LackingError, some_of
from shim.formats import OWN_PACKAGES, Cause, Ending, Manner, State, Want
from shim.inputs import bundles
from shim.job import requirements_of
from shim.launcher.handover import NoRoomError, RefusedError, end_pending
from shim.launcher.services import Services
from shim.launcher.submit import environments_of, submit
from shim.launcher.tracker import Tracker
from shim.launcher.wants import Request, lacking_secrets
from shim.logs import log
from shim.plan import IMAGE, Member, order
from shim.readers.text import version_of
from shim.task import MIB, Task

TRIES_UNATTENDED = 3
SecretValues = Mapping[str, Mapping[str, SecretStr]]
"""By task name, those that came with a task and not from the environment. No record has them."""


def stored_task(member: Member, secrets: SecretValues) -> Task:
    task = member.want.task
    return task.model_copy(update={"secret_env": values}) if (values := secrets.get(member.want.name)) else task


def by_manner(members: Iterable[Member]) -> list[list[Member]]:
    groups, keys = defaultdict(list), {}
    for member in members:
        if id(manner := member.manner) not in keys:
            keys[id(manner)] = repr((manner.settings, manner.home, manner.pack, manner.command))
        groups[keys[id(manner)]].append(member)
    return list(groups.values())


def submit_due(tracker: Tracker, secrets: SecretValues) -> None:
    """A task that is reused may make others due in turn. Raises NoRoomError once the queue is full."""
    tried: set[Member] = set()
    while due := [each for each in tracker.due() if each not in tried]:
        tried.update(due)
        for members in by_manner(due):
            # All at once. Where there is no room for that, one job, and then twice as many each time.
            pack = members[0].manner.pack
            size = pack if tracker.run_index.is_delayed else len(members)
            while members:
                try:
                    _submit_or_fail(tracker, {each: stored_task(each, secrets) for each in members[:size]})
                    members, size = members[size:], 2 * size
                except NoRoomError:
                    if min(size, len(members)) <= pack:
                        raise
                    size = pack


def _submit_or_fail(tracker: Tracker, tasks: Mapping[Member, Task]) -> None:
    """What is refused has failed, and takes no other task with it."""
    wants = {each.want.name: each.want for each in tasks}
    if lacking := lacking_secrets(tracker, [*tasks.values()], wants):
        raise LackingError(f"This machine cannot carry the run on. {' '.join(lacking)}")
    try:
        _submit_patiently(tracker, tasks, wants)
    except (NoRoomError, LackingError):
        raise
    except InvalidInputError as error:
        alike: defaultdict[object, dict[Member, Task]] = defaultdict(dict)
        for each, task in tasks.items():
            alike[task.step, task.image, task.conda, task.pip, task.memory, task.disk, task.submit][each] = task
        if len(alike) > 1:
            for group in alike.values():
                _submit_or_fail(tracker, group)
            return
        log.info(f"{some_of(list(wants))} could not be submitted: {error}")
        pending = filter(None, map(tracker.members.pending.get, wants))
        ending = Ending(State.FAILED, Cause.LOST, f"It could not be submitted: {error}")
        end_pending(tracker, {each: ending for each in pending if each.want == wants[each.want.name]})


def _submit_patiently(tracker: Tracker, tasks: Mapping[Member, Task], wants: Mapping[str, Want]) -> None:
    """Nobody is there to repeat it, and a schedd also refuses while it restarts."""
    manner, forced = next(iter(tasks)).manner, [each.want.name for each in tasks if each.is_forced]
    request = Request([*tasks.values()], manner.pack, forced=forced, command=manner.command, home=manner.home)
    services = tracker.services.filled_in(manner.settings, **manner.scheduler)
    for tries_left in reversed(range(TRIES_UNATTENDED)):
        try:
            submit(tracker, services, replace(request, recorded=wants, is_turn=True))
            return
        except RefusedError as error:
            if isinstance(error, NoRoomError) or not tries_left:
                raise


class Retry(NamedTuple):
    changes: Mapping[str, Any]  # for the tasks that have failed, were cancelled or are forced
    pack: int | None
    force: bool


def retry(tracker: Tracker, names: Sequence[str], secrets: SecretValues, how: Retry) -> None:
    """With whatever depends on them."""
    parents = {name: tracker.members[name].want.parents or () for name in tracker.members.present()}
    members = [tracker.members[name] for name in dict.fromkeys([*names, *order.descendants(parents, names)])]
    _refuse_if_changed(tracker, members)
    selected, forced = {each.want.name for each in members}, set(names if how.force else ())
    others = [tracker.members[name] for name in parents if name not in selected and tracker.members[name].answer]
    for group in [members] if any(parents.values()) else by_manner(members):
        manner = max(group, key=lambda each: each.changed_in).manner
        services = _services_for_retry(tracker.services, manner)
        request = Request(
            [_changed(tracker, services, stored_task(each, secrets), how.changes, forced) for each in group],
            how.pack or manner.pack,
            unselected=[stored_task(each, secrets) for each in others],
            forced=forced,
            command=manner.command,
            home=manner.home or manner.settings,
            recorded={each.want.name: each.want for each in (*group, *others)},
        )
        submit(tracker, services, request)
        others = []


def _refuse_if_changed(tracker: Tracker, members: Sequence[Member]) -> None:
    """A retry finishes what was submitted, which a user who has since edited it does not mean."""
    changed: dict[str, Member] = {}
    local = {pair: each for each in members for pair in (each.want.bundles or {}).items()}
    for (source, url), member in local.items():
        if bundles.has_changed(Path(source), url, tracker.keys.root):
            changed[source] = member
    unfinished = [each for each in members if not each.has_succeeded]
    files = {pair: each for each in unfinished for pair in each.manner.command.files.items()}
    for (path, version), member in files.items():
        if version_of(Path(path)) not in (None, version):
            changed[path] = member
    images = {each.want.contents.get(IMAGE): each for each in unfinished}
    for digest, member in images.items():
        if digest and (image := member.want.task.image) and tracker.services.images.has_changed(image, digest):
            changed[image] = member
    with environments_of(tracker) as environments:
        lists = {(each.want.package_list, each.want.contents.get(OWN_PACKAGES)): each for each in unfinished}
        for member in (each for each in lists.values() if each.want.package_list):
            changed.update(dict.fromkeys(environments.changed(member.want.task, member.want), member))
    if changed:
        has = "has changed since it was" if len(changed) == 1 else "have changed since they were"
        names = some_of([name.removeprefix(f"{Path.cwd()}/") for name in sorted(changed)])
        raise InvalidInputError(f"{names} {has} submitted. {_to_repeat(tracker, next(iter(changed.values())))}")
    for member in members:
        if absent := [parent for parent in member.want.parents or () if not tracker.is_member(parent)]:
            remedy = _to_repeat(tracker, member)
            raise InvalidInputError(f"{member.want.name} reads {some_of(absent)}, which the run lacks. {remedy}")


def _to_repeat(tracker: Tracker, member: Member) -> str:
    if not (command := member.manner.command.line):
        return f"To use it, submit the tasks again as before, under the name {tracker.keys.name}."
    return f"To use it: {command.removeprefix(f'cd {shlex.quote(str(Path.cwd()))} && ')}"


def _services_for_retry(services: Services, manner: Manner) -> Services:
    settings, stored = services.settings, manner.home or manner.settings
    is_switched = "backend" in settings.model_fields_set and settings.backend != stored["backend"]
    if is_switched or settings.model_fields_set & {"schedd", "pool"}:
        stored = stored | {"schedd": None, "pool": None}
    return services.filled_in(stored)


def _changed(tracker: Tracker, services: Services, task: Task, changes: Mapping[str, Any], forced: set[str]) -> Task:
    verdict, force = tracker.assessment(task.name or "").verdict, task.name in forced
    if verdict.cause is Cause.MEMORY and "memory" not in changes:
        last = tracker.members[task.name or ""].last
        changes = {**changes, "memory": f"{_next_memory(services, task, last.batch.most_memory if last else None)}M"}
    return task.replace(**changes) if changes and (force or verdict.state in (State.FAILED, State.CANCELLED)) else task


def _next_memory(services: Services, task: Task, most_of_auto: int | None) -> int:
    """In MiB: the step above those that the task has already climbed, as far as max_memory and the machines allow."""
    settings = services.settings
    one_more = settings.model_copy(update={"resource_retries": settings.resource_retries + 1})
    steps = services.backend.admit(requirements_of(task, one_more).with_default_disk(0, settings)).memory_steps
    return min(steps[-1], 2 * most_of_auto // MIB) if most_of_auto else steps[-1]
