"""Attempts summed up by step, by host and over time, with what to ask for next time."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeVar

from shim.formats import Cause
from shim.job import SPARE_DISK
from shim.plan.sizing import disk_for, memory_for, rounded_up
from shim.reports.stats.attempts import Asked, Execution, Outcome

K = TypeVar("K", bound=Hashable)
WORTH_LOWERING = 0.75


class Share(NamedTuple):
    """Of the attempts in which the use was measured."""

    used: float
    reserved: float

    @staticmethod
    def of(pairs: Iterable[tuple[float | None, float]]) -> "Share | None":
        measured = [(used, reserved) for used, reserved in pairs if used is not None and reserved]
        return Share(*map(sum, zip(*measured, strict=True))) if measured else None


@dataclass(frozen=True)
class Group:
    """The attempts of one step, or on one host."""

    name: str
    attempts: Sequence[Execution]

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(attempt.outcome for attempt in self.attempts)

    def seconds(self, phase: str) -> list[float]:
        """Of the attempts that succeeded, in order. A quick failure would flatter a host, and a timeout damn it."""
        succeeded = (attempt for attempt in self.attempts if attempt.outcome is Outcome.SUCCEEDED)
        return sorted(getattr(attempt.timing, phase) for attempt in succeeded if attempt.timing)

    @property
    def busy(self) -> float:
        return sum(attempt.timing.busy for attempt in self.attempts if attempt.timing)

    @property
    def core_hours(self) -> float:
        return sum(attempt.core_hours for attempt in self.attempts)

    @property
    def cpu(self) -> Share | None:
        return Share.of((each.cpu_seconds, each.reserved_cpu_seconds) for each in self.attempts)

    @property
    def memory(self) -> Share | None:
        return Share.of((each.memory_byte_seconds, each.reserved_memory_byte_seconds) for each in self.attempts)

    def is_auto(self, resource: Cause) -> bool:
        return resource in self.attempts[-1].request.auto

    @property
    def task_count(self) -> int:
        return len({attempt.task for attempt in self.attempts})

    @cached_property
    def suggested_memory(self) -> int | None:
        return None if self.is_auto(Cause.MEMORY) else _suggested_memory(self.attempts)

    @cached_property
    def suggested_disk(self) -> int | None:
        return None if self.is_auto(Cause.DISK) else _suggested_disk(self.attempts)


class ActiveTime:
    """A clock that stands still while a run has nothing queued or running, as between a failure and its retry."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        self._starts: list[float] = []
        ends: list[float] = []
        for start, end in sorted(spans):
            if ends and start <= ends[-1]:
                ends[-1] = max(ends[-1], end)
            else:
                self._starts.append(start)
                ends.append(end)
        lengths = (end - start for start, end in zip(self._starts, ends, strict=True))
        *self._offsets, self.total = accumulate(lengths, initial=0.0)

    @property
    def pauses(self) -> list[float]:
        return self._offsets[1:]

    def at(self, moment: float) -> float:
        span = max(0, bisect_right(self._starts, moment) - 1)
        return self._offsets[span] + max(0, moment - self._starts[span])


class Summary:
    def __init__(self, name: str, attempts: Sequence[Execution], *, open_tasks: int = 0) -> None:
        self.name, self.attempts, self.open_tasks = name, attempts, open_tasks
        self.all = Group(name, attempts)
        self.task_count = self.all.task_count
        self.clock = ActiveTime((attempt.submitted, attempt.ended) for attempt in attempts)
        steps = _grouped(attempts, lambda attempt: _step_key(attempt.request))
        self.steps = [Group(_step_name(members), members) for members in steps.values()]
        hosts = _grouped(attempts, lambda attempt: attempt.host or "")
        self.hosts = [Group(host, hosts[host]) for host in sorted(hosts, key=lambda h: (-len(hosts[h]), h)) if host]

    @property
    def per_minute(self) -> float:
        """Successes for each minute that the run was under way."""
        return 60 * self.all.outcomes[Outcome.SUCCEEDED] / self.clock.total if self.clock.total else 0

    @property
    def wasted(self) -> float:
        """Slot time that gave no result."""
        return sum(a.timing.busy for a in self.attempts if a.timing and a.outcome is not Outcome.SUCCEEDED)

    @cached_property
    def concurrency(self) -> list[tuple[float, int]]:
        """From each of these times on the run's clock, so many attempts were under way."""
        changes: Counter[float] = Counter()
        for attempt in self.attempts:
            if attempt.timing:
                changes[round(self.clock.at(attempt.timing.started), 3)] += 1
                changes[round(self.clock.at(attempt.ended), 3)] -= 1
        times = sorted(changes)
        return list(zip(times, accumulate(changes[time] for time in times), strict=True))

    @property
    def most_at_once(self) -> int:
        return max((count for _, count in self.concurrency), default=0)


def _grouped(attempts: Iterable[Execution], key: Callable[[Execution], K]) -> dict[K, list[Execution]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[key(attempt)].append(attempt)
    return groups


def _step_key(request: Asked) -> Hashable:
    memory = None if Cause.MEMORY in request.auto else request.memory
    disk = None if Cause.DISK in request.auto else request.disk
    return request.step or replace(request, memory=memory, disk=disk)


def _step_name(attempts: Sequence[Execution]) -> str:
    tasks = sorted({attempt.task for attempt in attempts}, key=lambda task: (len(task), task))
    first, last = tasks[0], tasks[-1]
    return attempts[0].request.step or (first if first == last else f"{first} .. {last}")


def _suggested_memory(attempts: Sequence[Execution]) -> int | None:
    """None if the request is about right, or nothing is known."""
    wanted = [memory_for(attempt.peak_memory) for attempt in attempts if attempt.peak_memory]
    # The samples of a command that was killed understate its need. All that is known is what was too little.
    too_little = [a.slot_memory or a.memory_asked for a in attempts if a.cause is Cause.MEMORY]
    wanted += [2 * size for size in too_little]
    has_proof = any(attempt.peak_memory and attempt.outcome is Outcome.SUCCEEDED for attempt in attempts)
    asked = max(attempt.memory_asked for attempt in attempts)
    return _advice(wanted, asked, may_lower=has_proof and not too_little)


def _suggested_disk(attempts: Sequence[Execution]) -> int | None:
    asked = max(attempt.request.disk or 0 for attempt in attempts)
    wanted = [disk_for(attempt.disk) for attempt in attempts if attempt.disk]
    too_little = [attempt.request.disk or SPARE_DISK for attempt in attempts if attempt.cause is Cause.DISK]
    if not (asked or too_little):
        return None  # the default grows with the inputs, and was enough
    has_proof = any(attempt.disk and attempt.outcome is Outcome.SUCCEEDED for attempt in attempts)
    wanted += [2 * size for size in too_little]
    return _advice(wanted, asked, may_lower=has_proof and not too_little)


def _advice(wanted: Sequence[int], asked: int, *, may_lower: bool) -> int | None:
    if not wanted:
        return None
    size = rounded_up(max(wanted))
    return size if size > rounded_up(asked) or (may_lower and size <= asked * WORTH_LOWERING) else None
