"""A task's state in plain words: what it is busy with or what stopped it, and what to type next."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from shim.errors import SchedulerError, StoreError, some_of
from shim.formats import SIZING, Cause, State, Status
from shim.formats.records import Progress
from shim.job import DEFAULT_MEMORY
from shim.launcher import Tracker, executions
from shim.plan.assessment import WAIT
from shim.results.logs import last_lines
from shim.store import concurrently
from shim.task import AUTO, format_duration, format_size

STDERR_LINES = 10
REPEAT = "repeat the `shim run` command, without --only"
_ENDED = {State.SUCCEEDED: "succeeded", State.CANCELLED: "was cancelled", State.STALE: "is stale"}
_NOT_YET = (State.WAITING, State.BLOCKED)
_NEXT = {
    Cause.COMMAND: "`shim logs {task}` or `shim shell {task}`; then the same command again, or `shim retry {run}`",
    Cause.INPUT: "fix the input or the mount, then `shim retry {run}`",
    Cause.OUTPUT: "`shim logs {task}`; fix the command or -o, then the same command again",
    Cause.MEMORY: "`shim retry {run} --memory {memory}`",
    Cause.DISK: "`shim retry {run} --disk SIZE`",
    Cause.TIMEOUT: "`shim retry {run} --time {time}`",
    Cause.IMAGE: "`shim retry {run} --image IMAGE`",
    Cause.CREDENTIALS: "renew the keys, then `shim retry {run}`",
    Cause.LOST: "`shim retry {run}`",
}
SCREENFUL = 12
SILENT_SECONDS = 60


def explain(tracker: Tracker, tasks: Sequence[str]) -> Iterator[tuple[list[Status], list[str]]]:
    """For each group of tasks that fare alike, the lines that explain its first."""
    groups: defaultdict[object, list[Status]] = defaultdict(list)
    for status in tracker.statuses(tasks, most_reasons=0):
        attempt = tracker.members[status.task].attempt
        queued_in = attempt and status.state is State.QUEUED and attempt.batch
        fate = (status.state, status.cause, status.exit_code, status.reason, attempt and attempt.entry.reason)
        groups[fate, status.step, queued_in, tracker.assessment(status.task).action is WAIT].append(status)
    warnings = _failing_machines(tracker, tasks)
    troubled = [group for group in groups.values() if group[0].state is not State.SUCCEEDED]
    for group in sorted(troubled, key=lambda group: group[0].state in _NOT_YET) or groups.values():
        [status] = tracker.statuses([group[0].task])
        first, *rest = _TELLERS.get(status.state, _other)(tracker, status)
        attempt = tracker.members[status.task].attempt
        reasons = [f"It was submitted again, since {attempt.entry.reason}."] if attempt and attempt.entry.reason else []
        yield group, [first, *reasons, *rest, *warnings]
        warnings = []


def _failing_machines(tracker: Tracker, tasks: Sequence[str]) -> list[str]:
    attempts = filter(None, (tracker.members[task].attempt for task in tasks))
    views = {view.id: view for view in map(tracker.view, attempts)}
    failures = Counter(machine for view in views.values() for machine in view.failed_on)
    return [
        f"{count} of these jobs could not start on {machine}. If others run elsewhere, tell the pool's staff."
        for machine, count in failures.most_common(3)
        if count > 1
    ]


def _blocked(tracker: Tracker, status: Status) -> Iterator[str]:
    yield f"{status.task} cannot start. {status.reason}"
    is_member = tracker.is_member(status.blocked_by or "")
    yield f"Next: `shim why {shlex.quote(f'{status.run}/{status.blocked_by}')}`" if is_member else f"Next: {REPEAT}"


def _waiting(tracker: Tracker, status: Status) -> Iterator[str]:
    parents = tracker.members[status.task].want.parents or ()
    if awaited := [name for name in parents if tracker.assessment(name).state is not State.SUCCEEDED]:
        yield f"{status.task} is waiting for {some_of(awaited)}."
    elif status.reason == SIZING:
        yield f"{status.task} is ready. {SIZING}"
    else:
        yield f"{status.task} is ready to be submitted. {status.reason or ''}".strip()
    for above in tracker.statuses(tracker.awaited_by([status.task])[:1]):
        yield from list(_other(tracker, above))[:-1]
    if tracker.scheduler_view.is_supervised:
        yield f"Next: `shim wait {status.run}`"
    else:
        yield "The queue shows no supervisor for this run, so only a `shim run` or `shim wait` at work submits it."
        if (printed := tracker.services.state.supervisor_home(tracker.keys.id) / "log").exists():
            yield f"It had one, whose log is {printed}."
        yield f"Next: `shim wait {status.run}`, or with --supervise to log out"


def _other(tracker: Tracker, status: Status) -> Iterator[str]:
    age = format_duration(max(0, time.time() - (status.since or time.time())))
    where = f" on {status.host}" if status.host and status.state is State.RUNNING else ""
    what = _ENDED.get(status.state, f"has been {status.state} for {age}{where}")
    busy = "".join(f": {words}" for words in activities(tracker, [status]).values())
    yield f"{status.task} {what}{busy}. {status.reason or ''}".strip()
    attempt = tracker.members[status.task].attempt
    if attempt and status.state is State.QUEUED and attempt.batch not in tracker.scheduler_view.unsubmitted():
        try:
            yield tracker.explain_idle(status.task)
        except SchedulerError as error:
            yield f"{error}. Its state may be out of date."
    on_success = "logs" if attempt and attempt.batch.is_cleaned else "fetch"
    verb = {State.SUCCEEDED: on_success, State.CANCELLED: "retry", State.RUNNING: "logs -f"}.get(status.state, "wait")
    yield f"Next: {REPEAT}" if status.state is State.STALE else f"Next: `shim {verb} {shlex.quote(status.address)}`"


def _failed(tracker: Tracker, status: Status) -> Iterator[str]:
    member, note = tracker.members[status.task], tracker.assessment(status.task).verdict.note
    record = executions.record(tracker.store, member.workdir, note.execution) if note else None
    host = record.host if record else status.host
    after = f" after {format_duration(record.run_ms / 1000)}" if record else ""
    yield f"{status.task} failed{after}{f' on {host}' if host else ''}. {status.reason}"
    if not member.attempt:
        yield "Next: fix the cause, then the same command again."
        return
    if tail := last_lines(tracker, status.task, "err", STDERR_LINES):
        yield "Its stderr ends:"
        yield from (f"  {line}" for line in tail)
    task, settings = member.want.task, tracker.services.settings
    if task.own_markers:
        yield "Next: fix the cause, then resume the workflow in its engine."
        return
    if status.cause is Cause.COMMAND and member.want.bundles:
        yield f"Next: `shim logs {shlex.quote(status.address)}`; once it is fixed, the same command again."
        return
    if {Cause.MEMORY: task.memory, Cause.DISK: task.disk}.get(status.cause or Cause.LOST) == AUTO:
        yield f"It had the most that the largest machine and the setting max_{status.cause} allow."
        yield f"Next: make it need less, or raise that setting and `shim retry {status.run}`"
        return
    memory = task.memory if isinstance(task.memory, int) else DEFAULT_MEMORY
    yield "Next: " + _NEXT[status.cause or Cause.LOST].format(
        run=status.run,
        task=shlex.quote(status.address),
        memory=format_size(memory << (settings.resource_retries + 1)),
        time=format_duration(2 * (task.time or 3600)),
    )


_TELLERS = {State.FAILED: _failed, State.WAITING: _waiting, State.BLOCKED: _blocked}


def activities(tracker: Tracker, statuses: Iterable[Status]) -> dict[str, str]:
    """By name, for the tasks that have said. Each costs two requests, so only a screenful of running ones is asked."""

    def read(status: Status) -> str | None:
        with suppress(StoreError):  # the poll warns of an outage, and a task's state never depends on this
            if not (attempt := tracker.members[status.task].attempt):
                return None
            if progress := executions.progress(tracker.store, attempt):
                return in_words(progress)
            if time.time() - (status.since or time.time()) > SILENT_SECONDS and not executions.owner(
                tracker.store, attempt
            ):
                return "no word from it yet. Its worker is still getting the image, or cannot reach the store"
        return None

    running = [status for status in statuses if status.state is State.RUNNING][:SCREENFUL]
    return {each.task: words for each, words in zip(running, concurrently(read, running), strict=True) if words}


def in_words(progress: Progress) -> str:
    done, whole = progress.bytes, progress.of_bytes
    if progress.phase == "run":
        memory = f"peak memory {format_size(done)}" + (f" of {format_size(whole)}" if whole else "")
        return memory if done else ""
    doing = "fetching inputs" if progress.phase == "fetch" else "uploading outputs"
    # Requests' headers and repeated transfers are counted too.
    return f"{doing}, {format_size(min(done, whole))} of {format_size(whole)}"
