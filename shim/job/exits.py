"""The bootstrap's own exit codes. `shim-lib/common.sh` sets the same numbers."""

from enum import IntEnum

from shim.formats import Cause


class Exit(IntEnum):
    RERUN = 80
    INTERRUPTED = 81
    STORE_BEFORE = 82
    STORE_AFTER = 83
    EXPIRED = 84
    DENIED = 85
    CERTIFICATE = 86
    IMAGE = 87
    MOUNT = 88
    CRASHED = 89
    DISK = 90
    CHECKPOINTED = 91
    MORE_MEMORY = 92
    MORE_DISK = 93


RUN_AGAIN_AT_ONCE = (Exit.RERUN, Exit.INTERRUPTED, Exit.CHECKPOINTED, Exit.MORE_MEMORY, Exit.MORE_DISK)
RUN_AGAIN_LATER = (Exit.STORE_BEFORE, Exit.STORE_AFTER, Exit.EXPIRED, Exit.DISK)
_RUNTIMES_OWN = (1, 126, 127, 255)
MAY_BE_THE_WORKERS = (*_RUNTIMES_OWN, Exit.CERTIFICATE, Exit.IMAGE, Exit.MOUNT, Exit.CRASHED)
MAX_INTERRUPTIONS = 5

STAGING_ALLOWANCE = 12 * 3600
"""Added to a job's time limit. The bootstrap keeps each task's limit; this is for a bootstrap that is itself frozen."""

_A_REGISTRY_REFUSES = (
    *("(manifest|name).unknown", "(manifest for|resolve reference) .* not found", "no matching manifest"),
    *(
        "pull access denied",
        "resource is denied",
        "(?<!permission )denied: ",
        "unauthorized",
        "no basic auth",
        "invalid reference",
    ),
    *("image architecture", "no image found in (manifest|image)"),
)
_A_SOURCE_REFUSES = ("returned (error: )?(40[0-6]|410)", "specification[.]", "reading from file .* no such file")
HOPELESS = "|".join([*_A_REGISTRY_REFUSES, *_A_SOURCE_REFUSES])
"""What no other worker would change. A worker's complaints of its own disk, engine or plugins are not among it."""

NEEDS_A_SHELL = "If the image has no /bin/sh, set SHIM_BUSYBOX to a static BusyBox, which jobs are then sent."
_NO_SHELL = f"The container could not start the bootstrap. The image must be for this CPU. {NEEDS_A_SHELL}"
_MEANINGS: dict[int, tuple[Cause, str]] = {
    Exit.RERUN: (Cause.LOST, "The job kept asking to be run again, and was stopped."),
    Exit.MORE_MEMORY: (Cause.MEMORY, "It kept outgrowing its memory. Give it a --memory."),
    Exit.MORE_DISK: (Cause.DISK, "It kept outgrowing its disk. Give it a --disk."),
    Exit.INTERRUPTED: (Cause.LOST, "Something on the worker kept stopping the job."),
    Exit.STORE_BEFORE: (Cause.INPUT, "The worker cannot reach the store. Your command did not start."),
    Exit.STORE_AFTER: (Cause.OUTPUT, "The worker could not reach the store with the results."),
    Exit.EXPIRED: (Cause.CREDENTIALS, "The job's S3 keys have expired. Renew them, then use `shim retry`."),
    Exit.DENIED: (Cause.CREDENTIALS, "The store refuses the job's S3 keys."),
    Exit.CERTIFICATE: (Cause.CREDENTIALS, "The worker does not trust the store's certificate. Set AWS_CA_BUNDLE."),
    Exit.IMAGE: (Cause.IMAGE, "The image lacks a utility that the bootstrap needs."),
    Exit.MOUNT: (Cause.INPUT, "The worker did not provide a mount. Run `shim doctor`."),
    Exit.CRASHED: (Cause.LOST, "The bootstrap died."),
    Exit.DISK: (Cause.DISK, "The worker's disk is full. Ask for more with --disk."),
    **dict.fromkeys(_RUNTIMES_OWN, (Cause.IMAGE, _NO_SHELL)),
}


def explain_exit(code: int, stderr: str) -> tuple[Cause, str]:
    """Why a job that left no result ended with this code, in the bootstrap's own words if they came back."""
    cause, meaning = _MEANINGS.get(code, (Cause.LOST, f"The job ended with code {code} and left no result."))
    lines = stderr.strip().splitlines()
    if own := [line.removeprefix("shim: ") for line in lines if line.startswith("shim: ")]:
        return cause, own[-1]
    if "no space left" in stderr.lower():
        cause, meaning = _MEANINGS[Exit.DISK]
    return cause, f"{meaning} The worker said: {lines[-1]}" if lines else meaning
