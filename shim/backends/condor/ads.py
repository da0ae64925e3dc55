"""Job ads in plain words. Pure: the policy has already decided what happens to each job."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shim.backends.condor.holds import Hold, Meaning, meaning_of
from shim.backends.condor.policy import MACHINES_REMEMBERED, UNREACHED
from shim.formats import Cause, JobView, Phase
from shim.job.exits import HOPELESS, MAY_BE_THE_WORKERS, explain_exit
from shim.task import MIB, format_size

Ad = Mapping[str, Any]
IDLE, REMOVED, COMPLETED, HELD = 1, 3, 4, 5
_NO_SPACE = "no space left"
_NOT_SPOOLED = "Staging of job files failed"
SPOOLING_SECONDS = 60
_NO_SHELL_TO_TEST = "actions/test: no such file"
_NO_SHELL = (
    "Apptainer cannot run /.singularity.d/actions/test, with which HTCondor tests every container. If the image lacks "
    "that file, make it anew with `apptainer build`. If it has no /bin/sh, use --runtime docker or a tag that has a "
    "shell; where the site allows binds, SHIM_LEND_SHELL=true lends it a static BusyBox."
)
_CAUSES = {Meaning.MEMORY: Cause.MEMORY, Meaning.DISK: Cause.DISK, Meaning.TIME: Cause.TIMEOUT}

_MACHINES = [f"MachineAttrMachine{number}" for number in range(MACHINES_REMEMBERED)]
_COMMON = [
    *("ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "LastRemoteHost", "MemoryProvisioned"),
    *("NumShadowStarts", "NumJobCompletions", "NumHolds", "LastJobStatus", "ExitCode", *_MACHINES),
]
_LAST_HOLD = ["LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode"]
QUEUE_ATTRIBUTES = [
    *_COMMON,
    *_LAST_HOLD,
    *("ShimToken", "RemoteHost", "HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RequestMemory"),
    *("JobMaterializeNextProcId", "JobMaterializePaused", "JobMaterializePauseReason"),
    *("ShimCanGrow", "ShimWorthRetrying", "JobDisconnectedDate", "JobLeaseDuration", "LastJobLeaseRenewal"),
    *("TransferringInput", "RequestDisk"),
]
HISTORY_ATTRIBUTES = [*_COMMON, *_LAST_HOLD, "RemoveReason", "ExitBySignal", "ExitSignal"]


def queued_view(ad: Ad, schedd: str | None, stderr: str = "") -> JobView:
    if ad["JobStatus"] == HELD and ad.get("HoldReasonCode") != Hold.SPOOLING:
        return _view(Phase.HELD, ad, schedd, None, _held(ad, stderr))
    if ad["JobStatus"] in (IDLE, HELD):
        return _view(Phase.IDLE, ad, schedd, None, _requeued(ad))
    # A removed job runs on until its grace period ends, and may yet finish.
    if ad["JobStatus"] == REMOVED:
        return replace(_view(Phase.RUNNING, ad, schedd, None, "Being removed."), is_leaving=True)
    return replace(_view(Phase.RUNNING, ad, schedd, None, _running(ad)), is_fetching=bool(ad.get("TransferringInput")))


def is_start_loop(ad: Ad) -> bool:
    return _removed_by_shim(ad) and ad.get("LastJobStatus") != HELD


def ended_view(ad: Ad, schedd: str | None, stderr: str, complaint: str | None) -> JobView:
    """How a job ended. `complaint` is the worker's last one, for a start loop."""
    removal = ad.get("RemoveReason", "")
    if is_start_loop(ad):
        said = f"The worker said: {_tidied(complaint)}" if complaint else "The worker gave no reason."
        cause = Cause.IMAGE if re.search("singularity|apptainer|docker|image", said, re.I) else Cause.LOST
        cause = Cause.DISK if _NO_SPACE in said.lower() else cause
        reason = f"Started {ad.get('NumShadowStarts')} times and never finished, so it was stopped. {said}"
        reason = _NO_SHELL if _NO_SHELL_TO_TEST in said else reason
    elif _removed_by_shim(ad):
        cause, reason = _explain_hold(ad, "LastHoldReason", stderr)
    elif ad["JobStatus"] == REMOVED and "SYSTEM_" in removal:
        cause = _CAUSES.get(meaning_of(Hold.SYSTEM_POLICY, 0, removal), Cause.LOST)
        reason = f"The site removed the job: {removal}"
    elif _NOT_SPOOLED in removal:
        cause, reason = (
            Cause.LOST,
            "Its files never reached the schedd, since the connection broke while they were sent.",
        )
    elif ad["JobStatus"] == REMOVED:
        return _view(Phase.REMOVED, ad, schedd, None, f"Removed from the queue {removal}".strip() + ".")
    elif ad.get("ExitBySignal"):
        cause, reason = Cause.LOST, f"The job was killed by signal {ad.get('ExitSignal')} and left no result."
    else:
        cause, reason = explain_exit(ad.get("ExitCode", 0), stderr)
    view = _view(Phase.ENDED, ad, schedd, cause, reason)
    machines = tuple(dict.fromkeys([ad[name] for name in _MACHINES if name in ad] or ad.get("Machines", ())))
    # The registry's own answer, or the same trouble on several machines.
    is_registrys = ad.get("LastJobStatus") == HELD and _meaning(ad, "LastHoldReason") is Meaning.IMAGE
    is_conclusive = len(machines) > 1 or (is_registrys and bool(re.search(HOPELESS, reason, re.I)))
    return replace(view, failed_on=machines if view.failed_on else (), is_conclusive=is_conclusive)


def _view(phase: Phase, ad: Ad, schedd: str | None, cause: Cause | None, reason: str | None) -> JobView:
    slot = ad.get("RemoteHost") or ad.get("LastRemoteHost")
    job_id = f"{schedd}#{ad['ClusterId']}.{ad['ProcId']}"
    host, starts = slot and slot.rpartition("@")[2], ad.get("NumShadowStarts", 0)
    # The present start of a running job has already taken the first place.
    last = ad.get(_MACHINES[phase is Phase.RUNNING], host if phase is Phase.ENDED else None)
    blamed = (last,) if last and _worker_trouble(ad) else ()
    return JobView(phase, job_id, host, ad.get("EnteredCurrentStatus"), cause, reason, starts, blamed)


def _meaning(ad: Ad, hold: str) -> Meaning:
    return meaning_of(ad.get(f"{hold}Code", 0), ad.get(f"{hold}SubCode", 0), ad.get(hold, ""))


def _worker_trouble(ad: Ad) -> str | None:
    """Of the job's last start. An exit code or a hold outlives later evictions, so the counts must agree."""
    status = ad["JobStatus"]
    ended = ad.get("NumShadowStarts", 0) - (status not in (IDLE, REMOVED, COMPLETED, HELD))
    if ad.get("ExitCode") in MAY_BE_THE_WORKERS and (status == COMPLETED or ad.get("NumJobCompletions", 0) >= ended):
        return f"the job exited {ad['ExitCode']}"
    hold = "HoldReason" if status == HELD else "LastHoldReason"
    is_fresh = HELD in (status, ad.get("LastJobStatus")) or ad.get("NumHolds", 0) >= ended
    return _tidied(ad.get(hold, "")).rstrip(".") if is_fresh and _meaning(ad, hold) is Meaning.WORKER else None


def _running(ad: Ad) -> str | None:
    if (since := ad.get("JobDisconnectedDate")) and since >= ad.get("EnteredCurrentStatus", 0):  # or an earlier start's
        ends = ad.get("LastJobLeaseRenewal", since) + ad.get("JobLeaseDuration", 0)
        until = time.strftime("%H:%M", time.localtime(ends))
        return f"Disconnected from its worker. HTCondor waits until {until}, and then starts it elsewhere."
    return None


def _removed_by_shim(ad: Ad) -> bool:
    return ad["JobStatus"] == REMOVED and "attribute PeriodicRemove" in ad.get("RemoveReason", "")


def _held(ad: Ad, stderr: str) -> str:
    if _meaning(ad, "HoldReason") is Meaning.PERSON:
        job = f"{ad['ClusterId']}.{ad['ProcId']}"
        return f'Held by a person: "{ad.get("HoldReason")}". Left alone; `condor_release {job}` lets it go on.'
    cause, reason = _explain_hold(ad, "HoldReason", stderr)
    if ad.get("ShimCanGrow"):
        return f"Ran out of {cause}. Retrying with more."
    return f"{reason} It will be tried again." if ad.get("ShimWorthRetrying") else reason


def _requeued(ad: Ad) -> str | None:
    if ad["JobStatus"] == HELD and time.time() - ad.get("EnteredCurrentStatus", time.time()) > SPOOLING_SECONDS:
        return "The schedd has yet to get its files. If no launcher is sending them, cancel the run and retry it."
    if trouble := _worker_trouble(ad):
        worker = ad.get(_MACHINES[0], "its worker")
        return f"Could not start on {worker} ({trouble}). Trying again, elsewhere if it can."
    if sites := re.findall(r"@([^,]+),", ad.get("LastHoldReason", "").partition(UNREACHED)[2]):
        return f"Could not reach the store from {', '.join(sites)}. Trying again, at another site if it can."
    if _meaning(ad, "LastHoldReason") is Meaning.MEMORY:
        return f"Ran out of memory. Retrying with {format_size(ad.get('RequestMemory', 0) * MIB)}."
    if _meaning(ad, "LastHoldReason") is Meaning.DISK:
        return f"Ran out of disk. Retrying with {format_size(ad.get('RequestDisk', 0) * 1024)}."
    return None


def _explain_hold(ad: Ad, hold: str, stderr: str) -> tuple[Cause, str]:
    said = _tidied(ad.get(hold, ""))
    match Meaning.DISK if _NO_SPACE in said.lower() else _meaning(ad, hold):
        case Meaning.STORE:
            return explain_exit(ad[f"{hold}SubCode"], stderr)
        case Meaning.IMAGE:
            return Cause.IMAGE, f"The image cannot be used: {said}"
        case Meaning.WORKER:
            return Cause.IMAGE, f"HTCondor could not start the job: {said}"
        case Meaning.TRANSFER | Meaning.SPOOLING:
            cause = Cause.IMAGE if ".sif" in said else Cause.INPUT
            return cause, f"HTCondor cannot fetch a URL or move the job's own files: {said}"
        case Meaning.DISK:
            return Cause.DISK, f"Ran out of disk. Ask for more with --disk. HTCondor said: {said}"
        case Meaning.MEMORY:
            limit = f" at {format_size(ad['MemoryProvisioned'] * MIB)}" if "MemoryProvisioned" in ad else ""
            return Cause.MEMORY, f"Ran out of memory{limit}. Ask for more with --memory."
        case Meaning.TIME:
            return Cause.TIMEOUT, f"Stopped at the site's time limit. Split the task, or ask for a longer class: {said}"
    return Cause.LOST, f"HTCondor held the job (code {ad.get(f'{hold}Code')}): {said}"


def _tidied(said: str) -> str:
    """Less the worker's slot, and the signature of any URL."""
    return " ".join(re.sub(r"^Error from \S+: |\?X-Amz-\S*", "", said).split()).rstrip(".") + "."
