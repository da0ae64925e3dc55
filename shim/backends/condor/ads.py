"""Job ads in plain words. Pure: the policy has already decided what happens to each job."""

import re
from collections.abc import Mapping
from typing import Any

from shim.backends.condor.policy import BY_A_PERSON, DISK_SUBCODE, MEMORY_SUBCODE, Hold
from shim.backends.protocol import JobView, Phase
from shim.formats.states import Cause
from shim.job.exits import RUN_AGAIN_LATER, explain_exit
from shim.task.units import MIB, format_size

Ad = Mapping[str, Any]
IDLE, REMOVED, HELD = 1, 3, 5

_COMMON = ["ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "LastRemoteHost", "MemoryProvisioned"]
_LAST_HOLD = ["LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode"]
QUEUE_ATTRIBUTES = [
    *_COMMON,
    *_LAST_HOLD,
    *("ShimToken", "RemoteHost", "HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RequestMemory"),
    *("JobMaterializeNextProcId", "JobMaterializePaused", "JobMaterializePauseReason"),
    *("ShimCanGrow", "ShimWorthRetrying"),
]
HISTORY_ATTRIBUTES = [
    *_COMMON,
    *_LAST_HOLD,
    *("LastJobStatus", "RemoveReason", "NumShadowStarts", "ExitBySignal", "ExitCode", "ExitSignal"),
]


def queued_view(ad: Ad, schedd: str | None, stderr: str = "") -> JobView:
    if ad["JobStatus"] == HELD and ad.get("HoldReasonCode") != Hold.SPOOLING:
        return _view(Phase.HELD, ad, schedd, None, _held(ad, stderr))
    if ad["JobStatus"] in (IDLE, HELD):
        return _view(Phase.IDLE, ad, schedd, None, _requeued(ad))
    # A removed job runs on until its grace period ends, and may yet finish.
    return _view(Phase.RUNNING, ad, schedd, None, "Being removed." if ad["JobStatus"] == REMOVED else None)


def is_start_loop(ad: Ad) -> bool:
    return _removed_by_shim(ad) and ad.get("LastJobStatus") != HELD


def ended_view(ad: Ad, schedd: str | None, stderr: str, complaint: str | None) -> JobView:
    """How a job ended. `complaint` is the worker's last one, for a start loop."""
    removal = ad.get("RemoveReason", "")
    if is_start_loop(ad):
        said = f"The worker said: {_tidied(complaint)}" if complaint else "The worker gave no reason."
        cause = Cause.IMAGE if re.search("singularity|apptainer|docker|image", said, re.I) else Cause.LOST
        reason = f"Started {ad.get('NumShadowStarts')} times and never finished, so it was stopped. {said}"
    elif _removed_by_shim(ad):
        cause, reason = _explain_hold(ad, "LastHoldReason", stderr)
    elif ad["JobStatus"] == REMOVED and "SYSTEM_" in removal:
        cause, reason = Cause.LOST, f"The site removed the job: {removal}"
    elif ad["JobStatus"] == REMOVED:
        return _view(Phase.REMOVED, ad, schedd, None, f"Removed from the queue {removal}".strip() + ".")
    elif ad.get("ExitBySignal"):
        cause, reason = Cause.LOST, f"The job was killed by signal {ad.get('ExitSignal')} and left no result."
    else:
        cause, reason = explain_exit(ad.get("ExitCode", 0), stderr)
    return _view(Phase.ENDED, ad, schedd, cause, reason)


def _view(phase: Phase, ad: Ad, schedd: str | None, cause: Cause | None, reason: str | None) -> JobView:
    slot = ad.get("RemoteHost") or ad.get("LastRemoteHost")
    job_id = f"{schedd}#{ad['ClusterId']}.{ad['ProcId']}"
    return JobView(phase, job_id, slot and slot.rpartition("@")[2], ad.get("EnteredCurrentStatus"), cause, reason)


def _removed_by_shim(ad: Ad) -> bool:
    return ad["JobStatus"] == REMOVED and "attribute PeriodicRemove" in ad.get("RemoveReason", "")


def _held(ad: Ad, stderr: str) -> str:
    if ad.get("HoldReasonCode") in BY_A_PERSON:
        job = f"{ad['ClusterId']}.{ad['ProcId']}"
        return f'Held by a person: "{ad.get("HoldReason")}". Left alone; `condor_release {job}` lets it go on.'
    cause, reason = _explain_hold(ad, "HoldReason", stderr)
    if ad.get("ShimCanGrow"):
        return f"Ran out of {cause}. Retrying with more."
    return f"{reason} It will be tried again." if ad.get("ShimWorthRetrying") else reason


def _requeued(ad: Ad) -> str | None:
    if "LastHoldReasonCode" in ad and _explain_hold(ad, "LastHoldReason", "")[0] is Cause.MEMORY:
        return f"Ran out of memory. Retrying with {format_size(ad.get('RequestMemory', 0) * MIB)}."
    return None


def _explain_hold(ad: Ad, hold: str, stderr: str) -> tuple[Cause, str]:
    said, code, subcode = _tidied(ad.get(hold, "")), ad.get(f"{hold}Code"), ad.get(f"{hold}SubCode", 0)
    if code == Hold.JOB_POLICY and subcode in RUN_AGAIN_LATER:
        return explain_exit(subcode, stderr)
    if code in (Hold.DOCKER_IMAGE, Hold.APPTAINER_TEST, Hold.CANNOT_EXECUTE):
        return Cause.IMAGE, f"The image cannot be used: {said}"
    if code in (Hold.INPUT_TRANSFER, Hold.OUTPUT_TRANSFER, Hold.SPOOLING):
        cause = Cause.IMAGE if ".sif" in said else Cause.INPUT
        return cause, f"HTCondor cannot move the job's own files: {said}"
    if subcode == DISK_SUBCODE or re.search(r"\bdisk\b", said, re.I):
        return Cause.DISK, f"Ran out of disk. Ask for more with --disk. HTCondor said: {said}"
    if subcode == MEMORY_SUBCODE or code == Hold.OUT_OF_RESOURCES or "memory" in said.lower():
        limit = f" at {format_size(ad['MemoryProvisioned'] * MIB)}" if "MemoryProvisioned" in ad else ""
        return Cause.MEMORY, f"Ran out of memory{limit}. Ask for more with --memory."
    if code in (Hold.JOB_DURATION, Hold.EXECUTE_DURATION):
        return Cause.TIMEOUT, f"Ran for too long: {said}"
    return Cause.LOST, f"HTCondor held the job (code {code}): {said}"


def _tidied(said: str) -> str:
    """Less the worker's slot, and the signature of any URL."""
    return " ".join(re.sub(r"^Error from \S+: |\?X-Amz-\S*", "", said).split()).rstrip(".") + "."
