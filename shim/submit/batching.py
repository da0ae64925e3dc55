"""Sorting tasks into batches, and describing a batch's jobs. A dry run goes no further than this."""

import secrets
from collections.abc import Iterable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from shim.backends.protocol import JobSet
from shim.formats.keys import RunKeys
from shim.job.directory import StateDirectory
from shim.job.exits import MAX_INTERRUPTIONS
from shim.job.requirements import JobRequirements, requirements_of
from shim.settings import Settings
from shim.task import Task, names

T = TypeVar("T")


def by_requirements(tasks: Iterable[tuple[Task, T]], settings: Settings, pack: int) -> dict[JobRequirements, list[T]]:
    """Group the values by what their tasks ask of a machine."""
    groups: dict[JobRequirements, list[T]] = {}
    known: dict[object, list[T]] = {}
    for task, value in tasks:
        # Thousands of tasks usually ask the same, which is then worked out once.
        asked = (task.image, task.runtime, task.cpus, task.gpus, task.memory, task.disk, task.submit)
        for_rules = (task.name, task.time) if settings.rules else None
        key = (asked, task.mounts, task.scratch, task.workdir_at, task.gpu_memory, task.gpu_capability, for_rules)
        if key not in known:
            known[key] = groups.setdefault(requirements_of(task, settings, pack), [])
        known[key].append(value)
    return groups


def job_set(
    run: RunKeys,
    needs: JobRequirements,
    tasks: Sequence[Task],
    *,
    pack: int,
    settings: Settings,
    endpoint: str | None,
    s5cmd: str | None,
) -> JobSet:
    token = new_token()
    shared = dict(tasks[0].env)
    for task in tasks:
        shared = {name: value for name, value in shared.items() if task.env.get(name) == value}
    limits, retries = [task.time or 0 for task in tasks], max(task.retries for task in tasks)
    return JobSet(
        run=run,
        token=token,
        needs=needs,
        count=job_count(len(tasks), pack),
        pack=pack,
        directory=StateDirectory(settings.state_dir).jobs(token).path,
        s5cmd=s5cmd,
        ships_ca_bundle=not (endpoint or "").startswith("http:"),
        environment=shared,
        time_limit=max(limits) * min(pack, len(tasks)) if all(limits) else None,
        reruns=retries + settings.resource_retries + settings.hold_retries + MAX_INTERRUPTIONS,
        store_is_loopback=names.is_loopback(urlsplit(endpoint or "").hostname or ""),
        retries=retries,
        secrets_differ=any((t.secrets, t.secret_env) != (tasks[0].secrets, tasks[0].secret_env) for t in tasks),
    )


def new_token() -> str:
    return secrets.token_hex(6)


def job_count(tasks: int, pack: int) -> int:
    return -(-tasks // pack)
