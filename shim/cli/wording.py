"""States as people read them."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shim.api import CLEANED, Cause, State, Status, format_duration, printable, some_of

_ORDER = (State.SUCCEEDED, State.RUNNING, State.QUEUED, State.HELD, State.FAILED, State.CANCELLED)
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
    found = Counter(status.state for status in statuses)
    return ", ".join(
        f"{found[state]} {'done' if state is State.SUCCEEDED else state}" for state in _ORDER if found[state]
    )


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
    """The counts, and what to type next."""
    run = statuses[0].run
    first = {status.state: status for status in reversed(statuses)}
    if stuck := first.get(State.FAILED) or first.get(State.HELD):
        is_over = all(status.state.is_final for status in statuses)
        advice = f"{typed('why', stuck.address)}, then {typed('retry' if is_over else 'wait', run)}"
    elif State.RUNNING in first or State.QUEUED in first:
        advice = typed("wait", run)
    else:
        has_outputs = any(status.reason != CLEANED for status in statuses)
        advice = typed("retry" if State.CANCELLED in first else "fetch" if has_outputs else "logs", run)
    return f"{run}: {counts(statuses)}. Next: {advice}"
