"""The states of a task, and the causes of failure."""

from enum import StrEnum


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WAITING = "waiting"  # for a task whose outputs it reads
    BLOCKED = "blocked"  # by such a task that did not succeed

    @property
    def is_final(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.BLOCKED)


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
