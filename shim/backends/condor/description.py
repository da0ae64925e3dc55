"""A set of jobs as container-universe submit keys. Pure: it needs neither a pool nor the bindings."""

import re
from pathlib import Path

from shim.backends.condor.mounts import mount_keys
from shim.backends.condor.policy import MAX_STARTS, policy_keys, resource_keys
from shim.backends.protocol import JobSet, SupervisorJob
from shim.job import JobRequirements
from shim.job.directory import BOOTSTRAP, CHECKPOINTED, KEYS, PLAN
from shim.job.exits import Exit
from shim.job.plan import jobs_per_plan
from shim.settings import Settings
from shim.task import MIB, ImageKind, layered
from shim.task.names import PLAIN

EVENT_LOG = "events.log"
VACATE_SECONDS = 60
WORTH_SHARING = 100 * MIB

_CHECKPOINT_KEYS = {"checkpoint_exit_code": str(Exit.CHECKPOINTED.value), "transfer_checkpoint_files": CHECKPOINTED}
_ACCOUNTING = re.compile(r"accounting_group(_user)?|(\+|MY\.)ProjectName", re.I)
# These would steer the bootstrap or the runtime, so the command alone gets them, from the plan.
_STEERING = re.compile(
    r"PATH|PWD|IFS|ENV|SHELLOPTS|GOMAXPROCS|(BASH|LD|AWS|S3|SSL|APPTAINER|SINGULARITY|DOCKER|_CONDOR).*|.*_PROXY", re.I
)


def describe(jobs: JobSet, settings: Settings, *, spool: bool = False, bootstrap: Path | None = None) -> str:
    """The submit description, less its queue statement."""
    needs = jobs.needs
    mounts = mount_keys(needs, settings)
    plan = f"{PLAN}$INT(ShimPlan)"
    shipped = [plan, *jobs.shipped("$(Process)"), *filter(None, [jobs.s5cmd, jobs.busybox and BOOTSTRAP])]
    shipped += [*mounts.directories, "$(ShimUrls)"] if jobs.urls else mounts.directories
    is_late = jobs.count > settings.max_idle and not spool
    # Some schedds send the image only with the first of the jobs that they make late (HTCondor's ticket 3092).
    listed_image = _transferred_image(needs) if is_late else None
    shipped += [listed_image] if listed_image else []
    keys = layered(
        _container_keys(needs, mounts.runtime),
        # HTCondor 25.14 never makes a late job that has common files, and says nothing.
        {"container_is_common": "true"} if _is_shared(jobs) and not (spool or is_late) else {},
        {"container_image": Path(listed_image).name, "transfer_container": "false"} if listed_image else {},
        mounts.keys,
        {
            "initialdir": str(jobs.directory),
            "executable": str(jobs.busybox or bootstrap or jobs.directory / BOOTSTRAP),
            "transfer_executable": "true",  # a site may change the default for containers
            "ShimPlan": f"$(Process) / {jobs_per_plan(jobs.pack)}",
            "arguments": (f"sh ./{BOOTSTRAP} --any-shell " if jobs.busybox else "") + f"{plan} $(Process)",
            **_environment(jobs),
            "should_transfer_files": "YES",
            "when_to_transfer_output": "ON_EXIT",
            "transfer_input_files": ", ".join(shipped),
            "encrypt_input_files": f"{KEYS}, {jobs.secrets('$(Process)')}",
            "transfer_output_files": '""',
            "request_cpus": str(needs.cpus),
            **({"request_gpus": str(needs.gpus)} if needs.gpus else {}),
            **({"gpus_minimum_memory": f"{needs.gpu_memory}M"} if needs.gpu_memory else {}),
            **({"gpus_minimum_capability": f"{needs.gpu_capability:.1f}"} if needs.gpu_capability else {}),
            **resource_keys(jobs),
            "want_graceful_removal": "true",
            "job_max_vacate_time": str(settings.checkpoint_grace if needs.checkpoints else VACATE_SECONDS),
            "batch_name": jobs.run.name,
            "MY.ShimRun": f'"{jobs.run.id}"',
            "MY.ShimToken": f'"{jobs.token}"',
        },
        policy_keys(jobs, settings),
        _CHECKPOINT_KEYS if needs.checkpoints else {},
        *({"requirements": each} for each in _plugin_requirements(jobs)),
        # A spooled job would linger for ten days with its keys, waiting for outputs that nobody will collect.
        {"leave_in_queue": "false"} if spool else {"error": "job-$(Process).err", "log": EVENT_LOG},
        {"max_idle": str(settings.max_idle)} if is_late else {},
        # Only the worker's own network can reach a store on loopback.
        {"docker_network_type": "host"} if jobs.store_is_loopback and needs.image else {},
        dict(needs.site_keys),
    )
    return "".join(f"{key} = {value}\n" for key, value in keys.items())


def queue_statement(jobs: JobSet) -> str:
    if not jobs.urls:
        return f"queue {jobs.count}\n"
    rows = "".join(f"{job} {','.join(urls)}\n" for job, urls in enumerate(jobs.urls))
    return f"queue ShimRow, ShimUrls from (\n{rows})\n"


def describe_supervisor(job: SupervisorJob, settings: Settings) -> str:
    """A local-universe job. Of the site's keys it takes those that say whom to charge, which a site may demand."""
    program, *arguments = job.command
    keys = {
        **{key: value for key, value in settings.submit.items() if _ACCOUNTING.fullmatch(key)},
        "universe": "local",
        "executable": program,
        "transfer_executable": "false",
        "arguments": " ".join(arguments),
        "initialdir": str(job.directory),
        "error": job.log,
        "batch_name": job.run.name,
        "MY.ShimRun": f'"{job.run.id}"',
        "MY.ShimToken": f'"{job.token}"',
        "on_exit_remove": f"ExitBySignal =!= true || NumJobStarts >= {MAX_STARTS}",
        # It sends its own e-mail, unless it fails.
        "notification": "Error" if job.notify else "Never",
        **({"notify_user": job.notify, "email_attributes": "JobBatchName"} if job.notify else {}),
    }
    return "".join(f"{key} = {value}\n" for key, value in keys.items())


def _transferred_image(needs: JobRequirements) -> str | None:
    """The file or the address of one that HTCondor brings to the job."""
    image = needs.image
    is_brought = image and image.kind in (ImageKind.LOCAL, ImageKind.URL) and not image.reference
    return image.location if image and is_brought else None


def _plugin_requirements(jobs: JobSet) -> list[str]:
    """HTCondor does not look into a row's addresses, and adds none of its own once it sees one of these."""
    others = (each or "" for each in (_transferred_image(jobs.needs), jobs.s5cmd) if jobs.needs.url_schemes)
    schemes = sorted({*jobs.needs.url_schemes, *(each.partition(":")[0] for each in others if "://" in each)})
    return [f'stringListIMember("{scheme}", TARGET.HasFileTransferPluginMethods)' for scheme in schemes]


def _is_shared(jobs: JobSet) -> bool:
    """Jobs wait for a common file in steps of 5 s, in which a small image could have been sent to each."""
    image = jobs.needs.image
    if not (image and image.kind is ImageKind.LOCAL and jobs.needs.shares_image and jobs.count > 1):
        return False
    file = Path(image.location)
    return file.is_file() and file.stat().st_size >= WORTH_SHARING


def _container_keys(needs: JobRequirements, runtime: str) -> dict[str, str]:
    if not needs.image:
        return {}
    keys = {"universe": "container", "container_image": needs.image.canonical, "docker_override_entrypoint": "true"}
    if needs.image.kind is ImageKind.WORKER:
        keys["transfer_container"] = "false"
    if runtime == "docker":
        keys["requirements"] = "TARGET.HasDocker"
    elif runtime == "apptainer" and needs.image.kind is ImageKind.REGISTRY:
        # A worker that has both runtimes gives any job that wants a Docker image to Docker, and runs one that
        # wants no kind of image outside any container. So this asks in the way that an oras:// image does.
        keys |= {"requirements": "TARGET.HasSingularity", "MY.WantDockerImage": "false", "MY.WantSandboxImage": "true"}
    return keys


def _environment(jobs: JobSet) -> dict[str, str]:
    plain = [f"{k}={v}" for k, v in jobs.environment.items() if PLAIN.fullmatch(v) and not _STEERING.fullmatch(k)]
    return {"environment": f'"{" ".join(plain)}"'} if plain else {}
