"""What was run: each task's command, image, inputs and outputs, hosts and times."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from shim.formats import PACKAGES, State, Status, UnreadableError
from shim.job import EXECUTABLE_MARK
from shim.launcher import Tracker
from shim.logs import printable
from shim.plan import IMAGE, Attempt
from shim.reports.stats.attempts import Execution, every_attempt, read_attempts
from shim.reports.stats.summary import Group
from shim.store import with_progress
from shim.task import format_size

MOST_FILES = 20


def facts_of(tracker: Tracker, tasks: Sequence[str]) -> list[dict[str, Any]]:
    attempts = defaultdict(list)
    for attempt in read_attempts(tracker, every_attempt(tracker, tasks)):
        attempts[attempt.task].append(attempt)
    statuses = tracker.statuses(tasks)

    def read(status: Status) -> dict[str, Any]:
        member = tracker.members[status.task]
        attempt = member.last if status.state is State.STALE else member.attempt
        return _facts(tracker, status, attempt, attempts[status.task])

    return with_progress("Reading manifests", read, statuses)


def facts_of_attempt(tracker: Tracker, attempt: Attempt) -> dict[str, Any]:
    """With the task's present status, even if this attempt is an earlier one."""
    ran = read_attempts(tracker, [] if attempt.entry.source else [attempt])
    return _facts(tracker, tracker.statuses([attempt.name])[0], attempt, ran)


def _facts(tracker: Tracker, status: Status, attempt: Attempt | None, attempts: Sequence[Execution]) -> dict[str, Any]:
    member = tracker.members[status.task]
    task, contents, stored = (attempt or member).want.task, (attempt or member.want).contents, []
    with suppress(UnreadableError):
        stored = [each for each in tracker.outputs(attempt) if not each.is_directory]
    etags = {each: contents.get(f"input {each.name}", "").removesuffix(EXECUTABLE_MARK) for each in task.inputs}
    return status.as_dict() | {
        "command": list(task.command) or None,
        "script": task.script,
        "use_entrypoint": bool(task.use_entrypoint),
        "image": task.image,
        "image_digest": contents.get(IMAGE),
        "conda": list(task.conda),
        "pip": list(task.pip),
        "lock": _lock(tracker, contents.get(PACKAGES)),
        "row": dict(task.row if attempt is not member.last else member.want.task.row),
        "env": dict(task.env),
        "secrets": list(task.secrets),
        "inputs": [{"name": each.name, "source": each.source, "etag": etags[each] or None} for each in task.inputs],
        "mounts": [each.model_dump() for each in task.mounts],
        "outputs": [{"name": each.name, "url": each.url, "size": each.size, "md5": each.md5} for each in stored],
        "hosts": list(dict.fromkeys(attempt.host for attempt in attempts if attempt.host)),
        "core_hours": round(sum(attempt.core_hours for attempt in attempts), 6),
        "cpu_seconds": share.used if (share := Group("", attempts).cpu) else None,
    }


def _lock(tracker: Tracker, digest: str | None) -> dict[str, Any] | None:
    if not digest:
        return None
    lock = tracker.members.locks[digest]
    conda = [dict(zip(("name", "version", "build"), each.parts, strict=True)) | asdict(each) for each in lock.conda]
    return asdict(lock) | {"digest": digest, "conda": conda}


def in_words(tracker: Tracker, tasks: Sequence[str], most_tasks: int | None) -> str:
    parts = [facts_in_words(each, has_every_file=not most_tasks) for each in facts_of(tracker, tasks[:most_tasks])]
    if more := len(tasks) - len(parts):
        parts.append(f"... and {more} more tasks. Name one, or use --all or --json.")
    return "\n\n".join(parts)


def facts_in_words(facts: dict[str, Any], *, has_every_file: bool) -> str:
    lines = [f"{facts['run']}/{facts['task']}: {facts['state']}. {facts['reason'] or ''}".strip()]
    for label, values in _parts(facts):
        shown = values if has_every_file or label == "script" else values[:MOST_FILES]
        if len(shown) < len(values):
            shown.append(f"... and {len(values) - len(shown)} more")
        lines += [f"  {'' if number else label:<10}  {value}" for number, value in enumerate(shown)]
    return "\n".join(map(printable, lines))


def _parts(facts: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    yield "script", (facts["script"] or "").splitlines()
    yield "command", [] if facts["script"] else [shlex.join(facts["command"] or ["CMD"])]
    yield "entrypoint", ["the image's own"] if facts["use_entrypoint"] else []
    yield "image", [f"{facts['image']}  {facts['image_digest'] or ''}".strip()] if facts["image"] else []
    if lock := facts["lock"]:
        yield "packages", [f"{', '.join([*facts['conda'], *facts['pip']])}  lock {lock['digest']}"]
        yield "pip", [f"{each['name']}=={each['version']}  {each['url'] or ''}".strip() for each in lock["pip"]]
        yield "conda", [f"{each['name']}={each['version']}={each['build']}" for each in lock["conda"]]
    secrets = [f"{name} (secret)" for name in facts["secrets"]]
    yield "variables", [*(f"{name}={value}" for name, value in facts["env"].items()), *secrets]
    yield "inputs", [f"{each['name']}  from {each['source']}  {each['etag'] or ''}".strip() for each in facts["inputs"]]
    yield "mounts", [f"{each['target']}  from {each['source']}" for each in facts["mounts"]]
    yield "outputs", [f"{o['name']}  {format_size(o['size'])}  md5 {o['md5']}  {o['url']}" for o in facts["outputs"]]
    yield "hosts", [", ".join(facts["hosts"])] if facts["hosts"] else []
    yield "core-hours", [f"{facts['core_hours']:.3g}"] if facts["hosts"] else []
