"""Retry policy as ClassAd expressions, so that the schedd applies it while the user is logged out."""

from collections.abc import Iterable

from shim.backends.condor.holds import Hold, Meaning, as_list, is_among, meaning_expression
from shim.backends.protocol import JobSet
from shim.job import JobRequirements
from shim.job.exits import HOPELESS, MAY_BE_THE_WORKERS, RUN_AGAIN_AT_ONCE, RUN_AGAIN_LATER, STAGING_ALLOWANCE, Exit
from shim.settings import Settings
from shim.task import layered

MACHINES_REMEMBERED = 4
MOST_SITES_TRIED = 4
MAX_FAILED_STARTS = 3
MAX_BRIEF_STARTS = 10
MAX_STARTS = 100
SITE = "GLIDEIN_ResourceName"
"""Pilots name their site so. Any other machine's site is the domain of its name."""
UNREACHED = "To be run again. It keeps off these sites:"
_BY_A_WORKER = ("JobOutOfResources", "StartdHeldJob")

# HTCondor requeues a job whose container cannot start, for ever. Only version 25 counts the cause.
_FRUITLESS_STARTS = "(NumShadowStarts ?: 0) - (NumJobCompletions ?: 0) - (NumHolds ?: 0)"
# Only its bootstrap knows which starts of a job with a checkpoint made progress, so that counts those which reach it.
_STARTS_SHORT_OF_THE_BOOTSTRAP = "(NumShadowStarts ?: 0) - (NumJobStarts ?: 0) - (NumHolds ?: 0)"


def _holds(*reasons: str) -> str:
    return "(" + " + ".join(f"(NumHoldsByReason.{reason} ?: 0)" for reason in reasons) + ")"


def _system_holds() -> str:
    """A shadow counts one hold up to three times, and a start that the old slot refuses has a shadow too.

    So this goes by the starts that ran, unless the job is held again before it can run.
    """
    counted = _holds("SystemPolicy")
    return f"min({{{counted}, NumShadowStarts ?: 0, max({{NumJobStarts ?: 0, ({counted} + 2) / 3}})}})"


def _growing(steps: list[int], meaning: Meaning, provisioned: str, *, is_auto: bool) -> str:
    """A request that climbs a step when the last start ended for want of it, and otherwise keeps what it had."""
    if len(steps) == 1:
        return str(steps[0])
    was_short, climbs = f'ShimLastHold == "{meaning}"', "ShimResourceHolds"
    if is_auto:  # the bootstrap can ask for more too, with no hold
        codes = [Exit.MORE_DISK, Exit.DISK] if meaning is Meaning.DISK else [Exit.MORE_MEMORY]
        was_short, climbs = f"{was_short} || {is_among('ExitCode', codes)}", f"{climbs} + (NumJobCompletions ?: 0)"
    step = f"{as_list(steps)}[min({{{len(steps) - 1}, {climbs}}})]"
    return f"ifThenElse({was_short}, {step}, max({{{steps[0]}, min({{{step}, {provisioned} ?: 0}})}}))"


def resource_keys(jobs: JobSet) -> dict[str, str]:
    needs = jobs.needs
    memory, disk = list(needs.memory_steps), [1024 * mib for mib in needs.disk_steps]
    return {
        "request_memory": _growing(memory, Meaning.MEMORY, "MemoryProvisioned", is_auto=needs.auto_memory),
        "request_disk": _growing(disk, Meaning.DISK, "DiskProvisioned", is_auto=needs.auto_disk),
    }


def _can_grow(needs: JobRequirements) -> str:
    """Memory and disk share one count of holds, but a request of `auto` is not given up short of its last step."""
    memory, disk = (f"ShimResourceHolds < {len(steps)}" for steps in (needs.memory_steps, needs.disk_steps))
    if needs.auto_memory:
        memory = f"({memory} || (MemoryProvisioned < {needs.memory_steps[-1]}) =?= true)"
    if needs.auto_disk:
        disk = f"({disk} || (DiskProvisioned < {1024 * needs.disk_steps[-1]}) =?= true)"
    return f"{_held_for(Meaning.MEMORY)} && {memory} || {_held_for(Meaning.DISK)} && {disk}"


def policy_keys(jobs: JobSet, settings: Settings) -> dict[str, str]:
    # Each try may first have to find the one site that reaches the store.
    sites = min(jobs.needs.sites, MOST_SITES_TRIED)
    worth_retrying = (
        f'({_held_for(Meaning.TRANSFER, Meaning.IMAGE)} && !regexp("{HOPELESS}", HoldReason, "i")'
        f" || {_held_for(Meaning.STORE)}) && ShimPassingHolds < {(settings.hold_retries + 1) * sites}"
    )
    asked_for = _holds("UserRequest", "SubmittedOnHold", "SpoolingInput")
    held_seconds = "time() - EnteredCurrentStatus"
    backed_off = f"{held_seconds} >= {settings.hold_backoff} * pow(2, (ShimPassingHolds - 1) / {sites})"
    left_alone = f"{_held_for(Meaning.PERSON)} || {_held_for(Meaning.SPOOLING)} && {held_seconds} < 3600"
    # A job that is requeued for another reason forgets the broken worker, which is always free. So each such start
    # allows one more visit.
    other_starts = (
        f"{_FRUITLESS_STARTS} + (NumHolds ?: 0) - ShimWorkerHolds + {jobs.retries * jobs.pack + jobs.needs.growths}"
    )
    tries_left = f"ShimWorkerFaults <= {settings.worker_retries} + {other_starts}"
    try_elsewhere = f"{_held_for(Meaning.WORKER)} && {tries_left}"
    run_again = f"{_exited_with(RUN_AGAIN_AT_ONCE)} && NumJobCompletions <= {jobs.reruns}"
    starts = _STARTS_SHORT_OF_THE_BOOTSTRAP if jobs.needs.checkpoints else _FRUITLESS_STARTS
    too_often = f"(NumVacatesByReason.SingularityTestFailed ?: 0) >= {MAX_FAILED_STARTS} || {starts} >= {MAX_STARTS}"
    # A pack keeps its finished tasks, as a checkpoint its progress. So each start that ran excuses one that did not.
    keeps_progress = jobs.pack > 1 or jobs.needs.checkpoints
    brief_starts = f"{_STARTS_SHORT_OF_THE_BOOTSTRAP} - (NumJobStarts ?: 0)" if keeps_progress else starts
    too_brief = f"{brief_starts} >= {MAX_BRIEF_STARTS} && RemoteWallClockTime < 30 * NumShadowStarts"
    keys = {
        "MY.ShimHold": meaning_expression("HoldReason"),
        "MY.ShimLastHold": meaning_expression("LastHoldReason"),
        "MY.ShimResourceHolds": f"{_holds(*_BY_A_WORKER)} + {_system_holds()}",
        "MY.ShimWorkerHolds": _holds("FailedToCreateProcess", "HookPrepareJobFailure"),
        "MY.ShimPassingHolds": f"NumHolds - {_holds(*_BY_A_WORKER, 'SystemPolicy')} - ShimWorkerHolds - {asked_for}",
        "MY.ShimWorkerFaults": f"(NumJobCompletions ?: 0) - {_holds('JobPolicy')} + ShimWorkerHolds",
        "MY.ShimCanGrow": _can_grow(jobs.needs),
        "MY.ShimWorthRetrying": f"{worth_retrying} || {try_elsewhere}",
        "on_exit_hold": _exited_with(RUN_AGAIN_LATER),
        "on_exit_hold_subcode": "ExitCode",
        "on_exit_remove": f"!({run_again} || {_exited_with(MAY_BE_THE_WORKERS)} && {tries_left})",
        "periodic_release": f"ShimCanGrow || ShimWorthRetrying && ({_held_for(Meaning.WORKER)} || {backed_off})",
        "periodic_remove": (
            f"JobStatus == 5 && (ShimCanGrow || ShimWorthRetrying || {left_alone}) =!= true"
            f" || JobStatus == 1 && ({too_often} || {too_brief})"
        ),
        "job_machine_attrs": "Machine",
        "job_machine_attrs_history_length": str(MACHINES_REMEMBERED),
        # The schedd looks at idle jobs about once a minute, and one that is matched again at once would slip by.
        "requirements": " && ".join([f"!({too_often})", *_avoiding(jobs, settings)]),
    }
    if jobs.time_limit:
        keys["allowed_execute_duration"] = str(jobs.time_limit + STAGING_ALLOWANCE)
    return layered(keys, _avoiding_sites(jobs, settings)) if sites > 1 else keys


def _avoiding_sites(jobs: JobSet, settings: Settings) -> dict[str, str]:
    """The reason for a hold lists the sites that could not reach the store, since that outlasts evictions.

    Once it would hold them all, the store itself was down, and the list starts again.
    """

    def site_of(machine: str, named: str) -> str:
        return f'strcat("@", {named} ?: substr({machine}, size(split({machine}, ".")[0]) + 1))'

    last, offered = site_of("MachineAttrMachine0", f"MachineAttr{SITE}0"), site_of("TARGET.Machine", f"TARGET.{SITE}")
    is_unreached = is_among("ExitCode", (Exit.STORE_BEFORE, Exit.STORE_AFTER))
    is_new = f'{is_unreached} && !stringListMember({last}, ShimAvoided, ",")'
    kept = f'size(split(ShimAvoided, ",")) + 1 < {jobs.needs.sites} ? ShimAvoided : ""'
    patience = f"{settings.avoid_worker_for} * pow(2, min({{ShimPassingHolds ?: 1, 4}}) - 1)"
    is_recent = f"time() - (JobCurrentStartDate ?: 0) < {patience}"
    return {
        "job_machine_attrs": f"Machine, {SITE}",
        "MY.ShimAvoided": f'LastHoldReasonCode =?= {Hold.JOB_POLICY:d} ? substr(LastHoldReason, {len(UNREACHED)}) : ""',
        "on_exit_hold_reason": f'strcat("{UNREACHED}", {is_new} ? strcat({kept}, {last}, ",") : ShimAvoided)',
        "requirements": f'!(stringListMember({offered}, MY.ShimAvoided, ",") && {is_recent})',
    }


def _avoiding(jobs: JobSet, settings: Settings) -> list[str]:
    """After what may be a worker's fault, keep off the last machines. Not for ever, in case no other will do."""
    count = min(settings.worker_retries, MACHINES_REMEMBERED, (jobs.needs.machines or MACHINES_REMEMBERED) - 1)
    elsewhere = " && ".join(f"TARGET.Machine =!= MY.MachineAttrMachine{number}" for number in range(count))
    suspects = (
        f"{is_among('MY.ExitCode', (*MAY_BE_THE_WORKERS, *RUN_AGAIN_LATER))}"
        f" || {_is_any('ShimLastHold', Meaning.WORKER, Meaning.IMAGE, Meaning.TRANSFER)}"
        " || (NumVacatesByReason.SingularityTestFailed ?: 0) > 0"
    )
    is_recent = f"time() - (JobCurrentStartDate ?: 0) < {settings.avoid_worker_for}"
    return [f"(!(({suspects}) && {is_recent}) || {elsewhere})"] if count > 0 else []


def _held_for(*meanings: Meaning) -> str:
    return _is_any("ShimHold", *meanings)


def _is_any(attribute: str, *meanings: Meaning) -> str:
    return "(" + " || ".join(f'{attribute} == "{meaning}"' for meaning in meanings) + ")"


def _exited_with(codes: Iterable[int]) -> str:
    return f"ExitBySignal =!= true && {is_among('ExitCode', codes)}"
