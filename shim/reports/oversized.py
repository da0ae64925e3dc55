"""Requests that were far larger than what their tasks used, and what would have done."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from shim.errors import counted
from shim.formats import Cause
from shim.launcher import Tracker
from shim.launcher.usage import MOST_SAMPLES, spread
from shim.logs import printable
from shim.plan import Attempt
from shim.plan.sizing import disk_for, first_request, memory_for
from shim.reports.stats.attempts import Asked, Outcome, read_attempts, request_of
from shim.task import GIB, format_size

FAR = 4  # times as much
WORTH_SAVING = {Cause.MEMORY: GIB // 2, Cause.DISK: 4 * GIB}
MOST_STEPS = 5
_NEED = {Cause.MEMORY: memory_for, Cause.DISK: disk_for}


def oversized(tracker: Tracker, tasks: Sequence[str]) -> Iterator[str]:
    """A line for each. Of a large step, only a sample's records are read."""
    alike = defaultdict(list)
    for member in map(tracker.members.__getitem__, tasks):
        attempt, definition = member.attempt, member.want.definition
        gives_a_size = '"memory"' in definition or '"disk"' in definition
        if gives_a_size and attempt and attempt.want.definition == definition and not attempt.entry.source:
            alike[request_of(attempt)].append(attempt)
    for request in sorted(alike, key=lambda request: -len(alike[request]))[:MOST_STEPS]:
        yield from map(printable, _of_step(tracker, request, alike[request]))


def _of_step(tracker: Tracker, request: Asked, attempts: Sequence[Attempt]) -> Iterator[str]:
    ran_out = {note.cause for attempt in attempts for note in attempt.notes}
    sizes = {Cause.MEMORY: request.memory or 0, Cause.DISK: request.disk or 0}
    doubted = {what: size for what, size in sizes.items() if size > WORTH_SAVING[what]}
    doubted = {what: size for what, size in doubted.items() if what not in request.auto | ran_out}
    done = [attempt for attempt in attempts if attempt.has_succeeded] if doubted else []
    sample = read_attempts(tracker, spread(done, MOST_SAMPLES))
    for what, asked in doubted.items():
        measures = (e.peak_memory if what is Cause.MEMORY else e.disk for e in sample if e.outcome is Outcome.SUCCEEDED)
        if not (used := list(filter(None, measures))):
            continue
        needs = list(map(_NEED[what], used))
        worth = min(asked / FAR, asked - WORTH_SAVING[what])
        whose = f"{request.step or tracker.keys.name} asked for {format_size(asked)} of {what}"
        verb = "used" if what is Cause.MEMORY else "was seen to use"
        fact = f"{whose}, and {verb} at most {format_size(max(used))} in {counted(len(used), 'task')}."
        typed = f"{what}:" if attempts[0].want.step else f"--{what}"  # a flag would apply to every step
        if max(needs) <= worth and len(used) == len(attempts):
            yield f"{fact} `{typed} {format_size(max(needs))}` would have done, or `{typed} auto`."
        elif (usual := first_request(needs, asked)) <= worth:
            yield f"{fact} `{typed} auto` would ask for {format_size(usual)}, and more only where that is needed."
