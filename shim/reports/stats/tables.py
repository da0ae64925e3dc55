"""A summary in words and cells, for the terminal and the report alike."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from shim.errors import counted
from shim.formats import Cause
from shim.reports.stats.attempts import PHASES, Execution, Outcome
from shim.reports.stats.summary import Group, Share, Summary
from shim.task import GIB, format_duration, format_size

UNKNOWN = "-"
_COUNTS = ("tasks", "attempts", "ok", "failed", "evicted", "outgrew")
_TIMES = ("queued", "fetch", "run median/max", "upload")


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 9.95 else format_duration(seconds)


def throughput(per_minute: float) -> str:
    rate, unit = (per_minute, "minute") if per_minute >= 1 else (60 * per_minute, "hour")
    return f"{rate:,.{0 if rate >= 100 else 1}f} per {unit}"


def _hours(hours: float) -> str:
    return f"{hours:,.{0 if hours >= 100 else 1 if hours >= 1 else 3}f}"


def core_hours(group: Group) -> str:
    return _hours(group.core_hours)


def cpu(share: Share | None, between: str = "/") -> str:
    return f"{duration(share.used)} {between} {duration(share.reserved)}" if share else UNKNOWN


def gigabyte_hours(share: Share | None, between: str = "/") -> str:
    return f" {between} ".join(_hours(each / GIB / 3600) for each in share) if share else UNKNOWN


def percent(share: Share | None) -> str:
    return f"{share.used / share.reserved:.0%}" if share else UNKNOWN


def outcome(attempt: Execution) -> str:
    why = f"exit {attempt.exit_code}" if attempt.exit_code else attempt.cause
    return f"{attempt.outcome} ({why})" if why else attempt.outcome


def totals(summary: Summary) -> Iterator[str]:
    counts = ", ".join(f"{summary.all.outcomes[each]:,} {each}" for each in Outcome if summary.all.outcomes[each])
    yield f"{counted(len(summary.attempts), 'attempt')} at {counted(summary.task_count, 'task')}: {counts}."
    yield (
        f"Under way for {duration(summary.clock.total)}: successes came at {throughput(summary.per_minute)}, "
        f"with at most {summary.most_at_once:,} running at once."
    )
    wasted = f", of which {duration(summary.wasted)} gave no result" if summary.wasted else ""
    yield f"Slot time {duration(summary.all.busy)}{wasted}. Core-hours: {core_hours(summary.all)}."
    if share := summary.all.cpu:
        yield f"CPU time used: {cpu(share, 'of')} reserved ({percent(share)})."
    if share := summary.all.memory:
        yield f"Memory used: {gigabyte_hours(share, 'of')} GB-hours reserved ({percent(share)})."
    yield from caveats(summary)


def caveats(summary: Summary) -> Iterator[str]:
    if unmeasured := sum(not attempt.timing for attempt in summary.attempts):
        yield f"Counted, but with no record of times: {counted(unmeasured, 'attempt')}."
    for machine, count in Counter(filter(None, (each.failed_host for each in summary.attempts))).most_common(3):
        yield f"{counted(count, 'attempt')} came after a job could not start on {machine}."
    if summary.open_tasks:
        yield f"Not ended yet: {counted(summary.open_tasks, 'task')}."


def step_times(groups: Iterable[Group]) -> Table:
    return Table(("step", *_COUNTS, *_TIMES), [(step.name, *_counts(step), *_times(step)) for step in groups])


def step_costs(groups: Iterable[Group]) -> Table:
    header = ("core-hours", "CPU used/reserved", "GB-hours used/reserved", "peak memory/asked", "disk/asked", "try")
    rows = [
        (g.name, core_hours(g), cpu(g.cpu), gigabyte_hours(g.memory), _memory(g), _disk(g), _advice(g)) for g in groups
    ]
    return Table(("step", *header), rows)


def hosts(groups: Iterable[Group]) -> Table:
    rows = [(host.name, *_counts(host), *_times(host), duration(host.busy)) for host in groups]
    return Table(("host", *_COUNTS, *_TIMES, "slot time"), rows)


def attempts(listed: Iterable[Execution]) -> Table:
    def row(attempt: Execution) -> Sequence[str]:
        times = map(duration, attempt.timing.phases.values()) if attempt.timing else [UNKNOWN] * len(PHASES)
        used = UNKNOWN if attempt.cpu_seconds is None else duration(attempt.cpu_seconds)
        sizes = (used, _largest([attempt.peak_memory]), _largest([attempt.disk]))
        return (attempt.task, str(attempt.number), outcome(attempt), attempt.host or UNKNOWN, *times, *sizes)

    return Table(("task", "attempt", "outcome", "host", *PHASES, "CPU", "peak memory", "disk"), list(map(row, listed)))


def _counts(group: Group) -> list[str]:
    outcomes = (group.outcomes[each] for each in (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.EVICTED, Outcome.OUTGREW))
    return list(map(str, (group.task_count, len(group.attempts), *outcomes)))


def _times(group: Group) -> list[str]:
    if not (runs := group.seconds("run")):
        return [UNKNOWN] * len(PHASES)
    queued, fetch, run, upload = (duration(median(group.seconds(phase))) for phase in PHASES)
    return [queued, fetch, f"{run} / {duration(runs[-1])}", upload]


def _largest(sizes: Iterable[int | None], otherwise: str = UNKNOWN) -> str:
    largest = max(filter(None, sizes), default=0)
    return format_size(largest) if largest else otherwise


def _memory(step: Group) -> str:
    asked = _chosen(step, Cause.MEMORY) or _largest(attempt.memory_asked for attempt in step.attempts)
    return f"{_largest(attempt.peak_memory for attempt in step.attempts)} / {asked}"


def _disk(step: Group) -> str:
    asked = _chosen(step, Cause.DISK) or _largest((attempt.request.disk for attempt in step.attempts), "default")
    return f"{_largest(attempt.disk for attempt in step.attempts)} / {asked}"


def _chosen(step: Group, resource: Cause) -> str | None:
    """What a request of `auto` came to: the least that was asked, and the largest slot."""
    if not step.is_auto(resource):
        return None
    least = min(getattr(each.request, resource) for each in step.attempts if resource in each.request.auto)
    most = max((each.slot_memory if resource is Cause.MEMORY else each.slot_disk) or 0 for each in step.attempts)
    return f"auto: {format_size(least)}" + (f" to {format_size(most)}" if most > least else "")


def _advice(step: Group) -> str:
    sizes = {"memory": step.suggested_memory, "disk": step.suggested_disk}
    return ", ".join(f"{field}: {format_size(size)}" for field, size in sizes.items() if size)
