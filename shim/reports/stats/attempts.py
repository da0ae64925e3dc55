"""Every ended attempt at a run's tasks, placed in time.

Durations come from a worker's monotonic clock and moments from the store's, so a worker's wall clock plays no part.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from itertools import count

from shim.formats import LAUNCHER, Cause, Note, Record, State, UnreadableError, reading
from shim.formats.records import SAVE_AND_RESTART
from shim.job import DEFAULT_MEMORY
from shim.launcher import Tracker, executions
from shim.logs import log
from shim.plan import Attempt
from shim.store import with_progress
from shim.task import AUTO, MIB, parse_size
from shim.task.names import STEP_VARIABLE

PHASES = ("queued", "fetch", "run", "upload")
SAME_EVENT_SECONDS = 15


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    EVICTED = "evicted"
    CANCELLED = "cancelled"
    CHECKPOINTED = "checkpointed"
    OUTGREW = "outgrew"  # a request of `auto`, and ran again


@dataclass(frozen=True, slots=True)
class Asked:
    """What a task asked for. Tasks with equal requests are summed up together."""

    step: str | None
    image: str | None
    memory: int | None
    disk: int | None
    cpus: int = 1
    auto: frozenset[Cause] = frozenset()  # the requests that were not the user's own


@dataclass(frozen=True, slots=True)
class Timing:
    """`started` is a moment, and the rest are seconds."""

    started: float
    queued: float
    fetch: float
    run: float
    upload: float

    @property
    def busy(self) -> float:
        return self.fetch + self.run + self.upload

    @property
    def phases(self) -> dict[str, float]:
        return {phase: getattr(self, phase) for phase in PHASES}


@dataclass(frozen=True, slots=True)
class Execution:
    """Sizes are bytes. None is what nobody measured."""

    task: str
    request: Asked
    outcome: Outcome
    submitted: float
    ended: float
    cause: Cause | None = None
    exit_code: int | None = None
    number: int = 1
    host: str | None = None
    failed_host: str | None = None
    timing: Timing | None = None
    peak_memory: int | None = None
    slot_memory: int | None = None
    disk: int | None = None
    slot_disk: int | None = None
    cpu_seconds: float | None = None

    @property
    def memory_asked(self) -> int:
        return self.request.memory or DEFAULT_MEMORY

    @property
    def reserved_cpu_seconds(self) -> float:
        """Of the slot, whether or not the command kept its cores busy."""
        return self.request.cpus * self.timing.busy if self.timing else 0

    @property
    def core_hours(self) -> float:
        return self.reserved_cpu_seconds / 3600

    @property
    def memory_byte_seconds(self) -> float | None:
        """As if the command had held its peak throughout."""
        return self.peak_memory * self.timing.run if self.peak_memory and self.timing else None

    @property
    def reserved_memory_byte_seconds(self) -> float:
        return (self.slot_memory or self.memory_asked) * self.timing.busy if self.timing else 0


def every_attempt(tracker: Tracker, tasks: Collection[str]) -> list[Attempt]:
    """Those of every submission that had a job."""
    return [each for task in tasks for each in tracker.members[task].attempts if not each.entry.source]


def read_attempts(tracker: Tracker, tried: Sequence[Attempt]) -> list[Execution]:
    """Oldest first. Each execution costs one request."""
    noted = [(each, note.execution) for each in tried for note in each.notes if note.execution != LAUNCHER]

    def read(execution: tuple[Attempt, str]) -> Record | None:
        try:
            return executions.record(tracker.store, execution[0].workdir, execution[1])
        except UnreadableError as error:
            log.warning(f"Left out: {error}")
            return None

    records = {record.execution: record for record in with_progress("Reading records", read, noted) if record}
    found = [attempt for submitted in tried for attempt in attempts_of(submitted, records)]
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))
    found.sort(key=lambda attempt: (attempt.submitted, attempt.ended))
    return [replace(attempt, number=next(numbers[attempt.task])) for attempt in found]


def attempts_of(submitted: Attempt, records: Mapping[str, Record]) -> list[Execution]:
    request, since = request_of(submitted), submitted.batch.created
    attempts: list[Execution] = []
    for note in sorted(submitted.notes, key=lambda note: (note.execution == LAUNCHER, note.written)):
        ended = max(since, note.written)
        attempt = Execution(submitted.name, request, _outcome(note, request), since, ended, note.cause, note.exit_code)
        last = attempts[-1] if attempts else None
        if note.execution != LAUNCHER:
            record = records.get(note.execution)
            attempts.append(_measured(attempt, record, last.ended if last else since) if record else attempt)
        elif last and last.outcome is Outcome.EVICTED and last.ended >= note.written - SAME_EVENT_SECONDS:
            # To an execution, being removed looks like being evicted. The launcher knows better.
            attempts[-1] = replace(last, outcome=attempt.outcome, cause=attempt.cause)
        elif not any(other.execution != LAUNCHER and other.state.is_final for other in submitted.notes):
            attempts.append(attempt)
    return attempts


def _outcome(note: Note, request: Asked) -> Outcome:
    if note.state is not State.QUEUED:
        return Outcome(note.state)
    if note.cause in request.auto:
        return Outcome.OUTGREW
    if note.exit_code == SAVE_AND_RESTART and not note.cause:
        return Outcome.CHECKPOINTED
    return Outcome.FAILED if note.cause or note.exit_code is not None else Outcome.EVICTED


def _measured(attempt: Execution, record: Record, waiting_since: float) -> Execution:
    fetch, run, upload = (max(0, ms) / 1000 for ms in (record.fetch_ms, record.run_ms, record.upload_ms))
    # A store that keeps whole seconds can put the start just before the submission.
    started = max(attempt.submitted, attempt.ended - fetch - run - upload)
    timing = Timing(started, max(0, started - waiting_since), fetch, run, upload)
    return replace(
        attempt,
        ended=started + timing.busy,
        host=record.host,
        failed_host=record.failed_host or None,
        timing=timing,
        peak_memory=record.peak_memory_kb * 1024 or None,
        slot_memory=record.slot_memory_mb * MIB or None,
        disk=record.disk_kb * 1024 or None,
        slot_disk=record.slot_disk_kb * 1024 or None,
        cpu_seconds=None if record.cpu_ms is None else record.cpu_ms / 1000,
    )


def request_of(submitted: Attempt) -> Asked:
    # From the JSON, since validating ten thousand tasks would take longer than all the sums.
    with reading(f"the record of task {submitted.name}"):
        task = json.loads(submitted.want.definition)
        step = task.get("env", {}).get(STEP_VARIABLE) or submitted.want.step
        auto = frozenset(each for each in (Cause.MEMORY, Cause.DISK) if task.get(each) == AUTO)
        memory, disk = (
            submitted.batch.memory or _size(task.get("memory")),
            submitted.batch.disk or _size(task.get("disk")),
        )
        return Asked(step, task.get("image"), memory, disk, task.get("cpus", 1), auto)


@lru_cache
def _size(text: str | None) -> int | None:
    return parse_size(text) if text else None
