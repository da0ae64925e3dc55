"""What a job asks of a machine. Tasks that ask the same share a cluster."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from shim.errors import InvalidInputError
from shim.settings import Settings
from shim.task import (
    AUTO,
    GIB,
    IMAGELESS_UNIVERSES,
    MIB,
    Image,
    ImageKind,
    Mount,
    Runtime,
    Task,
    format_duration,
    is_url,
    names,
)

DEFAULT_MEMORY = 1024 * MIB
SPARE_DISK = 2048 * MIB
GENEROUS_MEMORY = 2 * GIB  # for each core
GENEROUS_DISK = 8 * GIB
MOST_MEMORY, MOST_DISK = 1024 * GIB, 16384 * GIB  # the machines set a lower limit
ENVIRONMENT_PREFIX = "/var/tmp/shim-env"
"""Where a job finds its packages. Every job has a /var/tmp of its own, so this needs no mount."""


@dataclass(frozen=True)
class JobRequirements:
    image: Image | None
    runtime: Runtime
    cpus: int
    gpus: int
    memory_steps: tuple[int, ...]  # MiB: the request, then each raised one
    disk_steps: tuple[int, ...]  # MiB; empty until `with_default_disk`, if the task gives none
    scratch: tuple[str, ...]
    worker_mounts: tuple[Mount, ...]
    site_mounts: tuple[str, ...]
    site_keys: tuple[tuple[str, str], ...]
    scratch_by_bind: bool = False  # for workers too old for mount_under_scratch
    gpu_memory: int | None = None  # MiB
    gpu_capability: float | None = None
    machines: int = 0  # how many of the pool's could run it; 0 if that is unknown
    checkpoints: bool = False
    url_schemes: tuple[str, ...] = ()
    exports_keys: bool = False
    has_base: bool = False  # the task names no image, and this is the one for Docker
    fetched_software_bytes: int = 0
    is_image_private: bool = False  # no worker can pull it
    is_spooled: bool = False  # each job's files are copied to a schedd elsewhere
    sites: int = 1  # how many the machines that could run it are at
    shares_image: bool = False  # every machine can keep one copy of an image file for all its jobs
    auto_memory: bool = False
    auto_disk: bool = False
    least_disk: int = 0  # MiB, for its software and its inputs
    ample_memory: int = 0  # MiB: the generous request, if the first has been lowered from that
    ample_disk: int = 0

    @property
    def scratch_to_mount(self) -> list[str]:
        return [path for path in self.scratch if not names.is_temporary(path)]

    @property
    def growths(self) -> int:
        """How often the bootstrap may ask for a larger slot."""
        return (len(self.memory_steps) if self.auto_memory else 0) + (len(self.disk_steps) if self.auto_disk else 0)

    def with_default_disk(self, input_bytes: int, settings: Settings) -> "JobRequirements":
        """An image file and the packages lie in the job's own directory, and count there beside what is asked."""
        is_file = self.image and self.image.kind is ImageKind.LOCAL and Path(self.image.location).is_file()
        software = self.fetched_software_bytes + (
            Path(self.image.location).stat().st_size if self.image and is_file else 0
        )
        if self.auto_disk:
            steps = _steps_up_to(GENEROUS_DISK + software + 2 * input_bytes, settings.max_disk or MOST_DISK)
            return replace(self, disk_steps=steps, least_disk=math.ceil((software + input_bytes) / MIB))
        if self.disk_steps:
            return replace(self, disk_steps=tuple(step + math.ceil(software / MIB) for step in self.disk_steps))
        disk = SPARE_DISK + software + 2 * input_bytes
        return replace(self, disk_steps=_steps(disk, settings.max_disk, _disk_retries(settings)))

    def starting_at(self, memory: int, disk: int) -> "JobRequirements":
        """In bytes, for the requests that are `auto`. One that is outgrown goes straight to the generous one."""
        needs = self
        if self.auto_memory:
            needs = replace(needs, memory_steps=_from(memory // MIB, self.memory_steps))
            needs = replace(needs, ample_memory=self.memory_steps[0])
        if self.auto_disk:
            needs = replace(needs, disk_steps=_from(max(disk // MIB, self.least_disk + GIB // MIB), self.disk_steps))
            needs = replace(needs, ample_disk=self.disk_steps[0])
        return needs

    def capped(self, memory_mib: int) -> "JobRequirements":
        """Without the requests of the shim's own choice that no machine could meet, since they would wait for ever."""
        least = 1 if self.auto_memory else self.memory_steps[0]
        return replace(self, memory_steps=_within(self.memory_steps, least, memory_mib))

    def with_disk_capped(self, disk_mib: int) -> "JobRequirements":
        return replace(self, disk_steps=_within(self.disk_steps, self.least_disk, disk_mib)) if self.auto_disk else self


def requirements_of(task: Task, settings: Settings, pack: int = 1) -> JobRequirements:
    site_keys = settings.site_keys(task.name or "", task.submit, seconds=(task.time or 0) * pack, gpus=task.gpus)
    imageless = site_keys.get("universe", "").lower() in IMAGELESS_UNIVERSES
    if not (task.image or task.has_packages or imageless):
        raise InvalidInputError(
            "No software is given. Use --pip, --conda or --image. For the worker's own, use "
            "--submit-key universe=vanilla."
        )
    if imageless and task.has_packages:
        raise InvalidInputError("Packages need a container. Leave out the submit key universe, or --conda and --pip.")
    if settings.max_time and (task.time or 0) > settings.max_time and not task.checkpoint:
        raise InvalidInputError(
            f"The site stops a job after {format_duration(settings.max_time)}, which is less than --time. Split the "
            "task, or let it save its state with --checkpoint."
        )
    on_workers = [mount for mount in task.mounts if not mount.is_s3]
    in_place = (mount for mount in on_workers if mount.source == mount.target)
    given = [mount for mount in in_place if any(names.is_within(mount.source, each) for each in settings.site_mounts)]
    needs = JobRequirements(
        image=None if imageless else task.container or Image.parse(settings.docker_base),
        runtime=_runtime(task, settings),
        cpus=task.cpus,
        gpus=task.gpus,
        gpu_memory=task.gpu_memory and math.ceil(task.gpu_memory / MIB),
        gpu_capability=task.gpu_capability,
        memory_steps=_memory_steps(task, settings),
        disk_steps=_steps(task.disk, settings.max_disk, _disk_retries(settings)) if isinstance(task.disk, int) else (),
        scratch=task.scratch_directories,
        worker_mounts=tuple(mount for mount in on_workers if mount not in given),
        site_mounts=tuple(mount.target for mount in given),
        site_keys=tuple(site_keys.items()),
        checkpoints=bool(task.checkpoint),
        url_schemes=url_schemes(task),
        exports_keys=task.export_credentials or settings.export_credentials,
        has_base=task.has_packages and not task.image,
        auto_memory=task.memory == AUTO,
        auto_disk=task.disk == AUTO,
    )
    if imageless and (needs.scratch or needs.worker_mounts):
        raise InvalidInputError("A task with no container cannot have mounts. Use -i, or give it an image.")
    return needs


def url_schemes(task: Task) -> tuple[str, ...]:
    return tuple(sorted({each.source.partition(":")[0] for each in task.inputs if is_url(each)}))


def _runtime(task: Task, settings: Settings) -> Runtime:
    if task.container and task.container.kind is not ImageKind.REGISTRY:
        return "apptainer"
    return settings.runtime if task.runtime == "any" else task.runtime


def _memory_steps(task: Task, settings: Settings) -> tuple[int, ...]:
    if task.memory == AUTO:
        return _steps_up_to(GENEROUS_MEMORY * task.cpus, settings.max_memory or MOST_MEMORY)
    return _steps(task.memory or DEFAULT_MEMORY, settings.max_memory, settings.resource_retries)


def _disk_retries(settings: Settings) -> int:
    return settings.resource_retries if settings.disk_retries is None else settings.disk_retries


def _steps(request: int, cap: int | None, retries: int) -> tuple[int, ...]:
    raised = (request << step for step in range(retries + 1))
    return tuple(sorted({math.ceil(max(request, min(size, cap or size)) / MIB) for size in raised}))


def _steps_up_to(request: int, cap: int) -> tuple[int, ...]:
    return _steps(min(request, cap), cap, (cap // request).bit_length())


def _from(first: int, steps: tuple[int, ...]) -> tuple[int, ...]:
    """Less those that are too little above the first to be worth a start."""
    *lower, top = steps
    return tuple(sorted({min(first, top), *(step for step in lower if step >= 1.5 * first), top}))


def _within(steps: tuple[int, ...], least: int, most: int) -> tuple[int, ...]:
    return tuple(sorted({max(least, min(step, most)) for step in steps}))
