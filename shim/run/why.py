"""A task's state in plain words, with what to type next."""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from shim.errors import SchedulerError
from shim.run import evidence
from shim.run.activity import activities
from shim.run.results import last_lines
from shim.run.run import Run
from shim.run.status import Status
from shim.stage.shape import DEFAULT_MEMORY
from shim.task.units import format_duration, format_size
from shim.workdir.notes import LAUNCHER
from shim.workdir.states import Cause, State

STDERR_LINES = 10
_NEXT = {
    Cause.COMMAND: "`shim logs {task}`; once it is fixed, the same command again, or `shim retry {run}`",
    Cause.INPUT: "fix the input or the mount, then `shim retry {run}`",
    Cause.OUTPUT: "`shim logs {task}`; fix the command or -o, then the same command again",
    Cause.MEMORY: "`shim retry {run} --memory {memory}`",
    Cause.DISK: "`shim retry {run} --disk SIZE`",
    Cause.TIMEOUT: "`shim retry {run} --time {time}`",
    Cause.IMAGE: "`shim retry {run} --image IMAGE`",
    Cause.CREDENTIALS: "renew the keys, then `shim retry {run}`",
    Cause.LOST: "`shim retry {run}`",
}


def explain(run: Run, tasks: Sequence[str]) -> Iterator[tuple[list[Status], list[str]]]:
    """For each group of tasks that fare alike, the lines that explain its first."""
    groups: defaultdict[object, list[Status]] = defaultdict(list)
    for status in run.statuses(tasks, most_reasons=0):
        batch = run.tracker.ledger.current[status.task].filed if status.state is State.QUEUED else None
        groups[status.state, status.cause, status.exit_code, status.reason, batch].append(status)
    troubled = [group for group in groups.values() if group[0].state is not State.SUCCEEDED]
    for group in troubled or groups.values():
        [status] = run.statuses([group[0].task])
        yield group, list(_failed(run, status) if status.state is State.FAILED else _other(run, status))


def _other(run: Run, status: Status) -> Iterator[str]:
    age = format_duration(max(0, time.time() - (status.since or time.time())))
    where = f" on {status.host}" if status.host and status.state is State.RUNNING else ""
    what = status.state if status.state.is_final else f"has been {status.state} for {age}{where}"
    busy = "".join(f": {words}" for words in activities(run.tracker, [status]).values())
    yield f"{status.task} {what.replace('cancelled', 'was cancelled')}{busy}. {status.reason or ''}".strip()
    filed = run.tracker.ledger.current[status.task].filed
    if status.state is State.QUEUED and not run.tracker.sightings.seems_unsubmitted(filed):
        try:
            yield run.explain_idle(status.task)
        except SchedulerError as error:
            yield f"{error}. Its state may be out of date."
    on_success = "logs" if filed.is_cleaned else "fetch"
    verb = {State.SUCCEEDED: on_success, State.CANCELLED: "retry", State.RUNNING: "logs -f"}.get(status.state, "wait")
    yield f"Next: `shim {verb} {shlex.quote(status.address)}`"


def _failed(run: Run, status: Status) -> Iterator[str]:
    tracker = run.tracker
    placement = tracker.ledger.current[status.task]
    note = tracker.verdict(placement).note
    record = (
        evidence.record(tracker.store, placement.workdir, note.execution)
        if note and note.execution != LAUNCHER
        else None
    )
    host = record.host if record else status.host
    after = f" after {format_duration(record.run_ms / 1000)}" if record else ""
    yield f"{status.task} failed{after}{f' on {host}' if host else ''}. {status.reason}"
    if tail := last_lines(tracker, status.task, "err", STDERR_LINES):
        yield "Its stderr ends:"
        yield from (f"  {line}" for line in tail)
    task, settings = placement.entry.task, tracker.services.settings
    if task.own_markers:
        yield "Next: fix the cause, then resume the workflow in its engine."
        return
    if status.cause is Cause.COMMAND and placement.entry.bundles:
        yield f"Next: `shim logs {shlex.quote(status.address)}`; once it is fixed, the same command again."
        yield "`shim retry` would use the local inputs as they were."
        return
    yield "Next: " + _NEXT[status.cause or Cause.LOST].format(
        run=status.run,
        task=shlex.quote(status.address),
        memory=format_size((task.memory or DEFAULT_MEMORY) << (settings.resource_retries + 1)),
        time=format_duration(2 * (task.time or 3600)),
    )
