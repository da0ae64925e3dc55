"""States as people read them."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from shim.errors import some_of
from shim.formats import CLEANED, Cause, State, Status
from shim.logs import printable
from shim.task import format_duration

_ORDER = ("succeeded", "running", "queued", "held", "waiting", "failed", "cancelled", "blocked", "stale")
MOST_STEPS = 12
_FAILURES = {
    Cause.INPUT: "could not get their inputs",
    Cause.OUTPUT: "did not deliver their outputs",
    Cause.MEMORY: "out of memory",
    Cause.DISK: "out of disk",
    Cause.TIMEOUT: "out of time",
    Cause.IMAGE: "could not use their image",
    Cause.CREDENTIALS: "had no working keys",
    Cause.LOST: "lost",
}


def counts(statuses: Iterable[Status]) -> str:
    found = Counter(status.state.value for status in statuses)
    return ", ".join(f"{found[state]} {state}" for state in _ORDER if found[state]).replace("succeeded", "done")


def tally(statuses: Collection[Status]) -> str:
    """`998 done, 2 failed (S07, S31)`"""
    failed = [status.task for status in statuses if status.state is State.FAILED]
    return printable(counts(statuses).replace(" failed", f" failed ({some_of(failed, 3)})"))


def by_step(statuses: Iterable[Status]) -> dict[str | None, list[Status]]:
    steps = defaultdict(list)
    for status in statuses:
        steps[status.step].append(status)
    return steps


def overview(statuses: Collection[Status]) -> str:
    """The counts; of a pipeline, `index 1/1   align 11/12, 1 failed   report blocked by align.S07`."""
    steps = by_step(statuses)
    if None in steps or len(steps) > MOST_STEPS:
        return counts(statuses)
    return printable("   ".join(f"{step} {_of_step(members)}" for step, members in steps.items()))


def _of_step(statuses: Sequence[Status]) -> str:
    if all(status.blocked_by for status in statuses):
        return f"blocked by {some_of(list(dict.fromkeys(status.blocked_by or '' for status in statuses)), 2)}"
    if len(statuses) == 1 and statuses[0].state is State.STALE:
        return (statuses[0].reason or "stale").replace("Out of date", "stale").rstrip(".")
    done = sum(status.state is State.SUCCEEDED for status in statuses)
    rest = counts(status for status in statuses if status.state not in (State.SUCCEEDED, State.WAITING))
    return f"{done}/{len(statuses)}" + (f", {rest}" if rest else "")


def time_taken(status: Status) -> str:
    """How long the command ran, or else how long the task has been in its state."""
    if status.state.is_final:
        return "" if status.run_seconds is None else f"ran {format_duration(status.run_seconds)}"
    return f"for {age(status)}"


def remark(status: Status) -> str:
    saved = status.checkpoint_saved
    checkpoint = f"Its checkpoint is {format_duration(max(0, time.time() - saved))} old." if saved else ""
    return f"{status.reason or ''} {checkpoint}".strip()


def change(status: Status) -> str:
    """`S07 failed on e12. Exited 1.`"""
    where = f" on {status.host}" if status.host else ""
    return printable(f"{status.task} {status.state}{where}. {status.reason or ''}".strip())


def age(status: Status) -> str:
    return format_duration(max(0, time.time() - status.since)) if status.since else ""


def failures(statuses: Iterable[Status]) -> Iterator[str]:
    """A line for each cause, most common first."""
    groups: defaultdict[str, list[Status]] = defaultdict(list)
    for status in (status for status in statuses if status.cause):
        groups[_FAILURES.get(status.cause or Cause.LOST, f"exited {status.exit_code}")].append(status)
    for what, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        yield f"{len(group)} {what}: {some_of([status.task for status in group])}"


def typed(verb: str, address: str) -> str:
    return f"`shim {verb} {shlex.quote(address)}`"


def last_line(statuses: Sequence[Status]) -> str:
    return f"{statuses[0].run}: {overview(statuses)}. Next: {next_step(statuses)}"


def next_step(statuses: Sequence[Status]) -> str:
    """What to type."""
    run = statuses[0].run
    first = {status.state: status for status in reversed(statuses)}
    if stuck := first.get(State.FAILED) or first.get(State.HELD):
        is_over = all(status.state.is_final for status in statuses)
        return f"{typed('why', stuck.address)}, then {typed('retry' if is_over else 'wait', run)}"
    if not all(state.is_final for state in first):
        return typed("wait", run)
    if State.STALE in first:
        return "repeat the `shim run` command, without --only"
    if State.BLOCKED in first and State.CANCELLED not in first:
        return typed("why", first[State.BLOCKED].address)
    has_outputs = any(status.reason != CLEANED for status in statuses)
    return typed("retry" if State.CANCELLED in first else "fetch" if has_outputs else "logs", run)
