"""Retry policy as ClassAd expressions, so that the schedd applies it while the user is logged out."""

from collections.abc import Iterable
from enum import IntEnum

from shim.backends.protocol import JobSet
from shim.job.exits import HOPELESS, RUN_AGAIN_AT_ONCE, RUN_AGAIN_LATER, STAGING_ALLOWANCE
from shim.settings import Settings


class Hold(IntEnum):
    USER = 1
    JOB_POLICY = 3
    CANNOT_EXECUTE = 6
    OUTPUT_TRANSFER = 12
    INPUT_TRANSFER = 13
    SUBMITTED_HELD = 15
    SPOOLING = 16
    WORKER_POLICY = 21
    OUT_OF_RESOURCES = 34
    DOCKER_IMAGE = 35
    APPTAINER_TEST = 45
    JOB_DURATION = 46
    EXECUTE_DURATION = 47


BY_A_PERSON = (Hold.USER, Hold.SUBMITTED_HELD)
MEMORY_SUBCODE = 102
DISK_SUBCODE = 104
MAX_FAILED_STARTS = 3
MAX_BRIEF_STARTS = 10
MAX_STARTS = 100

# HTCondor requeues a job whose container cannot start, for ever. Only version 25 counts the cause.
_FRUITLESS_STARTS = "(NumShadowStarts ?: 0) - (NumJobCompletions ?: 0) - (NumHolds ?: 0)"
_STARTED_TOO_OFTEN = (
    f"(NumVacatesByReason.SingularityTestFailed ?: 0) >= {MAX_FAILED_STARTS} || {_FRUITLESS_STARTS} >= {MAX_STARTS}"
)
_STARTS_ARE_BRIEF = f"{_FRUITLESS_STARTS} >= {MAX_BRIEF_STARTS} && RemoteWallClockTime < 30 * NumShadowStarts"


def _set(values: Iterable[int]) -> str:
    return "{" + ", ".join(str(int(value)) for value in values) + "}"


def _holds(*reasons: str) -> str:
    return "(" + " + ".join(f"(NumHoldsByReason.{reason} ?: 0)" for reason in reasons) + ")"


def _is_for_resources(hold: str) -> str:
    return f"member({hold}Code ?: 0, {_set([Hold.WORKER_POLICY, Hold.OUT_OF_RESOURCES])})"


def _short_of_disk(hold: str) -> str:
    return f"{_is_for_resources(hold)} && {hold}SubCode =?= {DISK_SUBCODE}"


def _short_of_memory(hold: str) -> str:
    # Before HTCondor 25, a hold for memory has no subcode.
    return f"{_is_for_resources(hold)} && {hold}SubCode =!= {DISK_SUBCODE}"


def _growing(steps: list[int], was_short: str, provisioned: str) -> str:
    """A request that climbs a step when the last hold was for want of it, and otherwise keeps what it had."""
    if len(steps) == 1:
        return str(steps[0])
    step = f"{_set(steps)}[min({{{len(steps) - 1}, ShimResourceHolds}})]"
    return f"ifThenElse({was_short}, {step}, max({{{steps[0]}, min({{{step}, {provisioned} ?: 0}})}}))"


def resource_keys(jobs: JobSet) -> dict[str, str]:
    memory, disk = list(jobs.needs.memory_steps), [1024 * mib for mib in jobs.needs.disk_steps]
    return {
        "request_memory": _growing(memory, _short_of_memory("LastHoldReason"), "MemoryProvisioned"),
        "request_disk": _growing(disk, _short_of_disk("LastHoldReason"), "DiskProvisioned"),
    }


def policy_keys(jobs: JobSet, settings: Settings) -> dict[str, str]:
    can_grow = (
        f"{_short_of_memory('HoldReason')} && ShimResourceHolds < {len(jobs.needs.memory_steps)}"
        f" || {_short_of_disk('HoldReason')} && ShimResourceHolds < {len(jobs.needs.disk_steps)}"
    )
    may_pass = _set([Hold.OUTPUT_TRANSFER, Hold.INPUT_TRANSFER, Hold.DOCKER_IMAGE, Hold.APPTAINER_TEST])
    worth_retrying = (
        f'(member(HoldReasonCode, {may_pass}) && !regexp("{HOPELESS}", HoldReason, "i")'
        f" || HoldReasonCode == {Hold.JOB_POLICY} && member(HoldReasonSubCode ?: 0, {_set(RUN_AGAIN_LATER)}))"
        f" && ShimPassingHolds <= {settings.hold_retries}"
    )
    asked_for = _holds("UserRequest", "SubmittedOnHold", "SpoolingInput")
    held_for = "time() - EnteredCurrentStatus"
    backed_off = f"{held_for} >= {settings.hold_backoff} * pow(2, ShimPassingHolds - 1)"
    left_alone = (
        f"member(HoldReasonCode, {_set(BY_A_PERSON)}) || HoldReasonCode == {Hold.SPOOLING} && {held_for} < 3600"
    )
    keys = {
        "MY.ShimResourceHolds": _holds("JobOutOfResources", "StartdHeldJob"),
        "MY.ShimPassingHolds": f"NumHolds - ShimResourceHolds - {asked_for}",
        "MY.ShimCanGrow": can_grow,
        "MY.ShimWorthRetrying": worth_retrying,
        "on_exit_hold": _exited_with(RUN_AGAIN_LATER),
        "on_exit_hold_subcode": "ExitCode",
        "on_exit_remove": f"!({_exited_with(RUN_AGAIN_AT_ONCE)} && NumJobCompletions <= {jobs.reruns})",
        "periodic_release": f"ShimCanGrow || ShimWorthRetrying && {backed_off}",
        "periodic_remove": (
            f"JobStatus == 5 && (ShimCanGrow || ShimWorthRetrying || {left_alone}) =!= true"
            f" || JobStatus == 1 && ({_STARTED_TOO_OFTEN} || {_STARTS_ARE_BRIEF})"
        ),
        # The schedd looks at idle jobs about once a minute, and one that is matched again at once would slip by.
        "requirements": f"!({_STARTED_TOO_OFTEN})",
    }
    if jobs.time_limit:
        keys["allowed_execute_duration"] = str(jobs.time_limit + STAGING_ALLOWANCE)
    return keys


def _exited_with(codes: Iterable[int]) -> str:
    return f"ExitBySignal =!= true && member(ExitCode ?: 0, {_set(codes)})"
