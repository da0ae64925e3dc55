"""The state table: a pure function of the notes in the store and of what the scheduler says.

    a final note?          the job                    the task is
    ---------------------  -------------------------  ------------------------------------------------
    from an execution      anything                   as the note says
    from a launcher alone  anything                   as the note says
    none                   idle                       queued
    none                   running                    running; queued, if its turn in the pack is to come
    none                   held                       held
    none                   removed by a person        cancelled
    none                   ended in any other way     failed, for the job's cause

A note stands for the marker: it is written after `.exitcode`, and carries the submission's token.
Nothing but an execution's own note gives success, or an exit code.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shim.formats import LAUNCHER, Cause, JobView, Note, Phase, State
from shim.formats.records import SAVE_AND_RESTART

CANCELLED_ON_REQUEST = "Cancelled on request."
_STATES = {
    Phase.IDLE: State.QUEUED,
    Phase.RUNNING: State.RUNNING,
    Phase.HELD: State.HELD,
    Phase.REMOVED: State.CANCELLED,
    Phase.ENDED: State.FAILED,
}
_HINTS: dict[int | None, str] = {
    126: " A program could not be executed, maybe since the job's user is not root.",
    127: " A program was not found on the PATH, or lacks a shared library. Its stderr says which.",
    141: " A program got SIGPIPE, as one before `| head` does. If that is meant, write `(PROGRAM || true) | head`.",
}
_REASONS = {
    Cause.INPUT: "An input could not be fetched.",
    Cause.OUTPUT: "An output is missing or could not be stored.",
    Cause.MEMORY: "Ran out of memory.",
    Cause.DISK: "Ran out of disk.",
    Cause.TIMEOUT: "Stopped at its time limit.",
    Cause.IMAGE: "The image cannot be used.",
    Cause.CREDENTIALS: "The job's S3 keys did not work.",
    Cause.LOST: "The job left no result.",
}


@dataclass(frozen=True, slots=True)
class Verdict:
    state: State
    exit_code: int | None = None
    cause: Cause | None = None
    reason: str | None = None
    note: Note | None = None  # a final verdict without one has yet to be written down


def reconcile(notes: Sequence[Note], job: JobView, *, has_turn: bool = True, owner: str | None = None) -> Verdict:
    """`owner` is the execution in `.command.begin`. It matters only if two executions both finished."""
    if note := deciding_note(notes, owner):
        return Verdict(note.state, note.exit_code, note.cause, _reason(note), note)
    state = State.QUEUED if job.phase is Phase.RUNNING and not has_turn else _STATES[job.phase]
    if state is State.FAILED:
        return Verdict(state, None, job.cause or Cause.LOST, job.reason)
    reason = job.reason or (_requeued(notes) if state is State.QUEUED else None)
    if job.starts > (job.phase is Phase.RUNNING):
        reason = f"{reason or ''} Its job has started {'once' if job.starts == 1 else f'{job.starts} times'}.".lstrip()
    return Verdict(state, reason=reason)


def deciding_note(notes: Sequence[Note], owner: str | None = None) -> Note | None:
    # A launcher's marker is create-only and an execution's is not, so the execution's note is the one that agrees.
    finals = (note for note in notes if note.state.is_final)
    return min(finals, key=lambda n: (n.execution == LAUNCHER, n.execution != owner, n.written, n.key), default=None)


def forgotten(last_seen: JobView) -> JobView:
    where = f" It was last seen on {last_seen.host}." if last_seen.host else ""
    reason = f"The job is in neither the queue nor the history, and left no result.{where}"
    return replace(last_seen, phase=Phase.ENDED, cause=Cause.LOST, reason=reason)


def _reason(note: Note) -> str | None:
    if note.cause is Cause.COMMAND:
        return f"Exited {note.exit_code}.{_HINTS.get(note.exit_code, '')}"
    if note.state is State.CANCELLED and not note.has_body:
        return CANCELLED_ON_REQUEST
    return _REASONS[note.cause] if note.cause else None


def _requeued(notes: Sequence[Note]) -> str | None:
    if not notes:
        return None
    last = max(notes, key=lambda note: note.written)
    if last.cause in (Cause.OUTPUT, Cause.LOST):
        return "Ran on two workers at once, and starts again."
    if last.cause in (Cause.MEMORY, Cause.DISK) and last.exit_code:
        return f"Exited {last.exit_code}, maybe for want of {last.cause}. Trying again with more."
    if last.cause:
        return f"{_reason(last)} Trying again."
    if last.exit_code == SAVE_AND_RESTART:
        return "Saved a checkpoint, and starts again from it."
    if last.exit_code is not None:
        return f"Exited {last.exit_code} on its newest checkpoint, and starts again without that one."
    return "Was evicted, and restarts from its checkpoint or the beginning. This uses no retry, and its log is kept."
