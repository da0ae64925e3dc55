"""Whether the pool's machines can run a job, and if not, why not. Pure."""

import re
from collections.abc import Sequence
from dataclasses import replace

from shim.backends.condor.ads import Ad
from shim.backends.condor.mounts import SCRATCH_SINCE, mount_keys
from shim.backends.condor.policy import SITE
from shim.errors import InvalidInputError, some_of
from shim.job import JobRequirements
from shim.settings import Settings
from shim.task import MIB, Runtime, format_size

MACHINE_ATTRIBUTES = [
    *(
        "Machine",
        SITE,
        "CondorVersion",
        "HasDocker",
        "HasSingularity",
        "HasFileTransferPluginMethods",
        "HasCommonFilesTransfer",
    ),
    *("TotalSlotCpus", "TotalSlotMemory", "TotalSlotDisk", "TotalSlotGPUs"),
]
_UNITS = {"Memory": MIB, "Cpus": None, "GPUs": None, "Disk": 1024}
MEMORY_QUANTUM = 128
MOST_GROWTH_UNSEEN = 8  # times the generous request
OFFERED_AT_ONCE = 20  # the default of MAX_CONCURRENT_UPLOADS_PER_USER, to which HTCondor 25 limits a cycle's requests
JOB_ATTRIBUTES = ["ClusterId", "WantDockerImage", "WantContainer", *(f"Request{size}" for size in _UNITS)]
RUNTIME_FLAGS = {"docker": "HasDocker", "apptainer": "HasSingularity"}
_ANYWAY = "or use --submit-anyway if machines join on demand."


def admit(needs: JobRequirements, machines: Sequence[Ad], settings: Settings) -> JobRequirements:
    needs = replace(needs, runtime=mount_keys(needs, settings).runtime)
    if needs.image and needs.runtime == "any":
        needs = replace(needs, runtime=_narrowed(needs, machines))
    if needs.is_image_private and not (settings.submit_anyway or _sends_login(needs)):
        needs = _for_a_private_image(needs, machines, settings)
    request = {"RequestCpus": needs.cpus, "RequestGPUs": needs.gpus}
    offered = _offering(needs.runtime, machines) if needs.image else machines
    if needs.auto_memory or needs.auto_disk:
        wide = [each for each in offered if not (settings.submit_anyway or _shortage(request, [each]))]
        needs = _within_the_largest(needs, wide) if wide else _within_reason(needs, settings)
    request |= {"RequestMemory": needs.memory_steps[0], "RequestDisk": needs.disk_steps[0] * 1024}
    fitting = (each for each in _offering(needs.runtime, machines) if not _shortage(request, [each]))
    sites = {each.get(SITE) or each.get("Machine", "").partition(".")[2] for each in fitting}
    needs = replace(needs, sites=max(1, len(sites)))
    # A pool that shows no machines may start them on demand, or flock elsewhere.
    if settings.submit_anyway or not machines or ("universe", "local") in needs.site_keys:
        return needs
    if not (able := offered):
        raise InvalidInputError(f"{_no_runtime(needs.runtime)} Choose another --runtime or image, {_ANYWAY}")
    for scheme in needs.url_schemes:
        if not (able := [each for each in able if scheme in each.get("HasFileTransferPluginMethods", "").split(",")]):
            raise InvalidInputError(f"No machine can fetch {scheme}:// addresses now. Put the file in S3, {_ANYWAY}")
    if shortage := _shortage(request, able):
        raise InvalidInputError(f"{shortage}, {_ANYWAY}")
    if needs.scratch_to_mount and max(map(version_of, able)) < SCRATCH_SINCE:
        needs = _with_scratch_by_bind(needs, able, settings)
    needs = replace(needs, machines=len({machine.get("Machine") for machine in able}))
    needs = replace(needs, shares_image=all(machine.get("HasCommonFilesTransfer") for machine in able))
    return needs.capped(int(max(machine.get("TotalSlotMemory", 0) for machine in able)))


def _within_the_largest(needs: JobRequirements, machines: Sequence[Ad]) -> JobRequirements:
    """Each among the machines that have enough of the other. A worker rounds a request up, and its disk varies."""

    def largest(resource: str, other: Ad) -> int:
        able = [each for each in machines if not _shortage(other, [each])] or machines
        return int(max(each.get(f"TotalSlot{resource}", 0) for each in able))

    least_memory = 0 if needs.auto_memory else needs.memory_steps[0]
    needs = needs.with_disk_capped(largest("Disk", {"RequestMemory": least_memory}) * 9 // 10 // 1024)
    memory = largest("Memory", {"RequestDisk": needs.disk_steps[0] * 1024})
    return needs.capped(memory // MEMORY_QUANTUM * MEMORY_QUANTUM or memory)


def _within_reason(needs: JobRequirements, settings: Settings) -> JobRequirements:
    """No machine is in sight, and a task that grows without end must fail before it waits for ever."""
    if needs.auto_memory and not settings.max_memory:
        needs = needs.capped(MOST_GROWTH_UNSEEN * max(needs.ample_memory, needs.memory_steps[0]))
    if not settings.max_disk:
        needs = needs.with_disk_capped(MOST_GROWTH_UNSEEN * max(needs.ample_disk, needs.disk_steps[0]))
    return needs


def _narrowed(needs: JobRequirements, machines: Sequence[Ad]) -> Runtime:
    """Each runtime has a base of its own, and only Apptainer can be sent a converted image."""
    docker, apptainer = (len({each.get("Machine") for each in _offering(name, machines)}) for name in RUNTIME_FLAGS)
    if needs.has_base:
        return "docker" if docker > apptainer else "apptainer"
    return "apptainer" if apptainer and not docker else "any"


def _sends_login(needs: JobRequirements) -> bool:
    return "docker_send_credentials" in (key.lower() for key, _ in needs.site_keys)


def _for_a_private_image(needs: JobRequirements, machines: Sequence[Ad], settings: Settings) -> JobRequirements:
    """The launcher converts it with the user's login. HTCondor could only send Docker every login that the user has."""
    if needs.runtime != "docker" and settings.convert_images and (_offering("apptainer", machines) or not machines):
        return replace(needs, runtime="apptainer")
    raise InvalidInputError(
        "The image's registry needs your login, which workers do not have. Under Apptainer, with convert_images on, "
        "they need none. For Docker, add --submit-key docker_send_credentials=true, which gives them all your Docker "
        "logins; or --submit-anyway, if they have their own."
    )


def _with_scratch_by_bind(needs: JobRequirements, machines: Sequence[Ad], settings: Settings) -> JobRequirements:
    if needs.runtime != "docker" and settings.apptainer_binds and _offering("apptainer", machines):
        return replace(needs, runtime="apptainer", scratch_by_bind=True)
    raise InvalidInputError(
        "The pool's workers run HTCondor {}.{}, and a mount at ".format(*max(map(version_of, machines)))
        + f"{needs.scratch_to_mount[0]} needs 24.3 or later. Use -i to place the data in the working directory, "
        "or --runtime apptainer where the site enables binds (setting apptainer_binds)."
    )


def explain_idle(job: Ad, machines: Sequence[Ad]) -> str:
    """`job` also holds the number of machines that are `fitting`, and of those that are `free`."""
    if sum(other["count"] for other in job.get("ahead", ())) >= OFFERED_AT_ONCE:
        return _starved(job, job["ahead"])
    if job["free"]:
        return f"{job['free']} of the pool's machines could start it now. It is waiting for its turn. Nothing to fix."
    if job["fitting"]:
        return f"It fits {job['fitting']} of the pool's machines, all busy. Nothing to fix."
    if not machines:
        return "The pool shows no machines. If they do not join on demand, ask the pool's staff."
    runtime = "any" if job.get("WantDockerImage") else "apptainer"
    able = _offering(runtime, machines) if job.get("WantContainer") else machines
    if not able:
        return f"{_no_runtime(runtime)} Ask the pool's staff."
    if shortage := _shortage(job, able):
        return f"{shortage} in `shim retry`, after `shim cancel`."
    return (
        f"None of the pool's {len(machines)} machines meets its requirements. Check --runtime, the mounts and "
        "the site keys; `condor_q -better-analyze` shows which clause fails."
    )


def _starved(job: Ad, ahead: Sequence[Ad]) -> str:
    batches = [f"{other['count']} of {other.get('JobBatchName', 'cluster')} ({other['ClusterId']})" for other in ahead]
    first = max(other.get("JobPrio", 0) for other in ahead) + 1
    return (
        f"A machine could start it now, but your jobs that fit no free machine are ahead of it: {some_of(batches)}. "
        f"The schedd may offer the pool only your first {OFFERED_AT_ONCE}. Cancel those, or put this one first with "
        f"`condor_prio -p {first} {job['ClusterId']}`."
    )


def _offering(runtime: str, machines: Sequence[Ad]) -> list[Ad]:
    return [m for m in machines if any(m.get(flag) for name, flag in RUNTIME_FLAGS.items() if runtime in (name, "any"))]


def _no_runtime(runtime: str) -> str:
    return f"No machine offers {'Docker or Apptainer' if runtime == 'any' else runtime.title()} now."


def _shortage(request: Ad, machines: Sequence[Ad]) -> str | None:
    for resource, unit in _UNITS.items():
        largest = max(machines, key=lambda machine: machine.get(f"TotalSlot{resource}", 0))
        asked, offered = request.get(f"Request{resource}", 0), largest.get(f"TotalSlot{resource}", 0)
        if asked > offered:
            asked, offered = (format_size(n * unit) if unit else int(n) for n in (asked, offered))
            what = f"{asked} of {resource.lower()}" if unit else f"{asked} {resource[:3].upper()}s"
            return (
                f"The task asks for {what}; the largest machine now in the pool, {largest.get('Machine')}, "
                f"has {offered}. Lower --{resource.lower()}"
            )
    return None


def version_of(machine: Ad) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", machine.get("CondorVersion", "0.0"))[:3]))
