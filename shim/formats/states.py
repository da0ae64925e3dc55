"""The states of a task and of a job, the causes of failure, and what is known of one task."""

from dataclasses import asdict, dataclass
from enum import Enum, StrEnum, auto
from typing import Any

from shim.errors import NOT_THE_COMMAND

CLEANED = "Its outputs were deleted by `shim clean`."
SIZING = "It waits to learn what the first tasks of its step use."


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WAITING = "waiting"  # for a task whose outputs it reads
    BLOCKED = "blocked"  # by such a task that did not succeed
    STALE = "stale"  # it succeeded, on inputs that have changed since

    @property
    def is_final(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.BLOCKED, State.STALE)


class Cause(StrEnum):
    COMMAND = "command"
    INPUT = "input"
    OUTPUT = "output"
    MEMORY = "memory"
    DISK = "disk"
    TIMEOUT = "timeout"
    IMAGE = "image"
    CREDENTIALS = "credentials"
    LOST = "lost"


class Phase(Enum):
    IDLE = auto()
    RUNNING = auto()
    HELD = auto()
    REMOVED = auto()  # by a person, and gone from the queue
    ENDED = auto()  # in any other way, and gone from the queue


@dataclass(frozen=True, slots=True)
class JobView:
    """A job as its scheduler sees it. An ENDED job's cause applies to the tasks that it left without a result."""

    phase: Phase
    id: str | None = None
    host: str | None = None
    since: float | None = None
    cause: Cause | None = None
    reason: str | None = None
    starts: int = 0
    failed_on: tuple[str, ...] = ()  # the machines on which it could not start, if that is its latest trouble
    is_conclusive: bool = True  # a fault of the image is not just one worker's word
    is_leaving: bool = False  # it runs, and has been removed
    is_fetching: bool = False  # it has a slot, and its files have not all arrived


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    run: str
    task: str
    state: State
    exit_code: int | None = None
    """The command's own, when that is the outcome."""
    cause: Cause | None = None
    reason: str | None = None
    """A sentence for people. `shim status` gives the full one for 20 failures, and a general one for the rest."""
    workdir: str
    job: str | None = None
    """`SCHEDD#CLUSTER.PROC`, while the scheduler knows it."""
    host: str | None = None
    since: float | None = None
    """When it entered this state, in Unix time."""
    run_seconds: float | None = None
    """Of its command, once it has ended. Null when more than 50 tasks are selected."""
    step: str | None = None
    """In a pipeline."""
    blocked_by: str | None = None
    """The task that did not succeed, and that it waits for."""
    checkpoint_saved: float | None = None
    """When the checkpoint that it would resume from was stored. Null for more than 50 tasks."""

    @property
    def address(self) -> str:
        return f"{self.run}/{self.task}"

    @property
    def exit_status(self) -> int:
        """What a shell should see for a task that has ended."""
        return NOT_THE_COMMAND if self.exit_code is None else self.exit_code

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
