"""Sorting tasks into batches that are ready to go: their jobs, plans and secrets, before anything is stored."""

import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from shim.backends.condor.description import describe, queue_statement
from shim.backends.protocol import JobSet
from shim.errors import InvalidInputError
from shim.formats import OWN_PACKAGES, PACKAGES, Batch, Contents, Entry, RunKeys
from shim.job import (
    NOTHING,
    FetchList,
    ImageConfig,
    JobRequirements,
    ResolvedTask,
    needs_config,
    requirements_of,
    url_schemes,
)
from shim.job.directory import BOOTSTRAP, S5CMD, SOURCES, StateDirectory
from shim.job.exits import MAX_INTERRUPTIONS
from shim.job.plan import Planner, exports, masks
from shim.launcher.conversion import base_file, converted
from shim.launcher.job_keys import Grant, choose_grant, issue_keys
from shim.launcher.leftovers import Leftovers
from shim.launcher.services import Services
from shim.launcher.sizing import Sizer, sized
from shim.launcher.wants import Candidate
from shim.logs import hide
from shim.plan import IMAGE, sources_of
from shim.settings import Settings
from shim.software import base
from shim.software.packages.environments import Environments
from shim.software.programs import peak_units, ship_busybox, ship_s5cmd
from shim.store import credentials
from shim.store.credentials import worker_endpoint
from shim.task import MIB, Image, ImageKind, Task, Url, beyond_htcondor, is_url, names

SHORTEST_DECLARED_SECRET = 4


def by_requirements(tasks: Iterable[Task], settings: Settings, pack: int) -> dict[JobRequirements, list[Task]]:
    """Group the tasks by what they ask of a machine."""
    groups: dict[JobRequirements, list[Task]] = {}
    known: dict[object, list[Task]] = {}
    for task in tasks:
        # Thousands of tasks usually ask the same, which is then worked out once.
        asked = (task.image, task.runtime, task.cpus, task.gpus, task.memory, task.disk, task.submit, task.checkpoint)
        paths = (task.mounts, task.scratch, task.workdir_at, url_schemes(task), task.export_credentials)
        key = (
            asked,
            paths,
            task.has_packages,
            task.gpu_memory,
            task.gpu_capability,
            (task.name if settings.rules else None, task.time if settings.rules or settings.max_time else None),
        )
        if key not in known:
            known[key] = groups.setdefault(requirements_of(task, settings, pack), [])
        known[key].append(task)
    return groups


def job_set(
    run: RunKeys, needs: JobRequirements, tasks: Sequence[Task], pack: int, settings: Settings, endpoint: str | None
) -> JobSet:
    """Less the programs and the URLs that the jobs are sent."""
    token, others = new_token(), [settings.stores[name] for name in other_stores(tasks, settings)]
    endpoints = [endpoint or "", *(store.worker_endpoint or store.endpoint for store in others)]
    shared = dict(tasks[0].env)
    for task in tasks:
        shared = {name: value for name, value in shared.items() if task.env.get(name) == value}
    limits, retries = [task.time or 0 for task in tasks], max(task.retries for task in tasks)
    return JobSet(
        run=run,
        token=token,
        needs=needs,
        count=job_count(len(tasks), pack),
        pack=pack,
        directory=StateDirectory(settings.state_dir).jobs(token).path,
        s5cmd=S5CMD,
        ships_ca_bundle=not all(each.startswith("http:") for each in endpoints),
        environment=shared,
        time_limit=max(limits) * min(pack, len(tasks)) if all(limits) else None,
        reruns=retries + settings.resource_retries + settings.hold_retries + needs.growths + MAX_INTERRUPTIONS,
        store_is_loopback=any(names.is_loopback(urlsplit(each).hostname or "") for each in endpoints),
        retries=retries,
        secrets_differ=any((t.secrets, t.secret_env) != (tasks[0].secrets, tasks[0].secret_env) for t in tasks),
    )


def other_stores(tasks: Sequence[Task], settings: Settings) -> list[str]:
    if not settings.stores:
        return []
    sources = {i.source for task in tasks for i in task.inputs} | {m.source for task in tasks for m in task.mounts}
    return sorted({name for source in sources if (name := settings.store_of(source))})


def urls_of(tasks: Sequence[Task], otherwise: Collection[str]) -> list[list[str]]:
    """What HTCondor is to fetch for each task's job. `otherwise` are the sources that come in another way, or not."""
    urls = [_urls(task, otherwise) for task in tasks]
    return urls if any(urls) else []


def _urls(task: Task, otherwise: Collection[str]) -> list[str]:
    by_name: dict[str, str] = {}
    for url in (Url.parse(each.source) for each in task.inputs if is_url(each) and each.source not in otherwise):
        if by_name.setdefault(url.arrives_as, url.to_transfer) != url.to_transfer:
            raise InvalidInputError(
                f"HTCondor would fetch both {by_name[url.arrives_as]} and {url.address} as {url.arrives_as}, for one "
                "job. Give addresses that end in different names."
            )
    return list(by_name.values())


def new_token() -> str:
    return secrets.token_hex(6)


def job_count(tasks: int, pack: int) -> int:
    return -(-tasks // pack)


def descriptions(name: str, tasks: Sequence[Task], pack: int, settings: Settings, among: int = 0) -> Iterator[str]:
    """One for each batch. The plan and the keys are written only by a real run, so its files are not checked."""
    run = RunKeys(settings.root or "", name)
    endpoint = settings.worker_endpoint or settings.endpoint or os.environ.get("AWS_ENDPOINT_URL")
    for needs, batch in by_requirements(tasks, settings, pack).items():
        if needs.has_base and needs.runtime != "docker":
            needs = replace(needs, image=Image(ImageKind.LOCAL, base.SIF), runtime="apptainer")
        sized = needs.with_default_disk(0, settings)
        urls = urls_of(batch, {source for task in batch for source in beyond_htcondor(task.inputs)})
        jobs = replace(job_set(run, sized, batch, 1 if urls else pack, settings, endpoint), directory=Path(), urls=urls)
        keys = describe(jobs, settings, bootstrap=SOURCES / BOOTSTRAP)
        heading = f"# {name}: {len(batch)} of {among or len(tasks)} tasks, in {jobs.count} jobs"
        yield f"{heading}\n{keys}skip_filechecks = true\n{queue_statement(jobs)}"


@dataclass(frozen=True)
class OutgoingBatch:
    jobs: JobSet
    planner: Planner
    stored: Batch
    grant: Grant

    def fill_directory(self, services: Services) -> None:
        store, directory = services.store, services.state.jobs(self.jobs.token)
        others = other_stores([each.task for each in self.planner.tasks], services.settings)
        ca_bundles = dict.fromkeys(filter(None, map(credentials.ca_bundle, [store, *map(store.other, others)])))
        with services.state.writing():
            directory.fill(self.planner.plans(), _secrets(self.jobs, self.planner.tasks), ca_bundles)
        directory.tag(self.jobs.run.id)
        self.grant.write(store, directory)
        issue_keys(store, directory)


class _Software(NamedTuple):
    needs: JobRequirements  # with the image as it is sent
    config: ImageConfig
    packages: FetchList


@dataclass(frozen=True)
class Batcher:
    services: Services
    run: RunKeys
    pack: int
    environments: Environments
    sizer: Sizer

    def batches(self, tasks: Sequence[tuple[Candidate, Entry]], past: Mapping[str, Leftovers]) -> list[OutgoingBatch]:
        """For those that need a job."""
        needy = {entry.name: (asked, entry) for asked, entry in tasks if not entry.source}
        if needy:
            self.services.address()
        batches = []
        for software, group in self._by_software([asked for asked, _ in needy.values()]):
            pairs = [needy[task.name or ""] for task in group]
            resolved = [_with_history(asked.resolved, entry, past.get(entry.name)) for asked, entry in pairs]
            batches.append(self._batch(software, resolved, [entry for _, entry in pairs], pairs[0][0].want.kind))
        return batches

    def check_for_later(self, tasks: Sequence[Candidate]) -> None:
        """What no machine could run is refused now, and not hours from now. Their software is built now too."""
        for _ in self._by_software(tasks):
            pass

    def _by_software(self, tasks: Sequence[Candidate]) -> Iterator[tuple[_Software, list[Task]]]:
        by_digests = defaultdict(list)
        for each in tasks:
            by_digests[*map(each.contents.get, (IMAGE, PACKAGES, OWN_PACKAGES)), each.want.kind].append(each)
        for alike in by_digests.values():
            groups = by_requirements([each.resolved.task for each in alike], self.services.settings, self.pack)
            yield from ((self._software(needs, group, alike[0].contents), group) for needs, group in groups.items())

    def _software(self, needs: JobRequirements, tasks: Sequence[Task], contents: Contents) -> _Software:
        """The image and the packages that have the recorded digests."""
        services, settings, config = self.services, self.services.settings, ImageConfig()
        if needs.image and not needs.has_base:
            image = services.images.for_jobs(self.run.id, needs.image, contents.get(IMAGE), settings.backend)
            is_private = settings.backend == "condor" and services.images.is_private(image)
            needs = replace(needs, image=image, is_image_private=is_private)
            config = self._checked_config(image, tasks)
        needs = replace(needs, runtime=services.backend.admit(needs.with_default_disk(0, settings)).runtime)
        if needs.runtime == "apptainer" and needs.has_base:
            needs = replace(needs, image=base_file(services, self.run.id))
        elif needs.runtime == "apptainer" and needs.image:
            needs = replace(needs, image=converted(services, self.environments.shelf, self.run.id, needs.image))
        packages, size = self.environments.for_jobs(contents) if PACKAGES in contents else (NOTHING, 0)
        if needs.image and needs.runtime != "docker" and settings.backend == "condor":
            size += services.images.disk_to_fetch(needs.image)
        return _Software(replace(needs, fetched_software_bytes=size), config, packages)

    def _batch(
        self, software: _Software, resolved: Sequence[ResolvedTask], entries: list[Entry], kind: str | None
    ) -> OutgoingBatch:
        services, settings, tasks = self.services, self.services.settings, [each.task for each in resolved]
        needs, config, packages = software
        sources = (source for each in resolved for source in sources_of(each) if needs.url_schemes)
        urls = urls_of(tasks, {source.address for source in sources if not source.found.is_url})
        # HTCondor fetches all of a job's URLs or none, so one that is dead would fail a whole pack.
        pack, needs = (1, needs) if urls else (self.pack, replace(needs, url_schemes=()))
        # What is mounted takes no disk until it is read.
        fetched = max(each.size_unmounted if settings.staging == "mount" else each.size for each in resolved)
        needs, usages = needs.with_default_disk(fetched, settings), self.sizer.usages.of(kind) if kind else ()
        needs = services.backend.admit(sized(needs, usages, pack) if usages else needs)
        if usages:
            self.sizer.announce(tasks[0], needs, usages)
        s5cmd = ship_s5cmd(settings, services.store, needs, job_count(len(tasks), pack))
        busybox = ship_busybox(services.state, settings.busybox) if needs.image else None
        jobs = job_set(self.run, needs, tasks, pack, settings, worker_endpoint(services.store))
        jobs = replace(jobs, s5cmd=s5cmd.source, busybox=busybox, urls=urls)
        units = peak_units(busybox) if busybox else 0
        planner = Planner(self.run, jobs.token, needs, resolved, pack, s5cmd.path, settings, config, packages, units)
        grant = choose_grant(services.store, jobs, resolved, packages)
        memory, most_memory = (needs.memory_steps[at] * MIB if needs.auto_memory else None for at in (0, -1))
        disk = needs.disk_steps[0] * MIB if needs.auto_disk else None
        return OutgoingBatch(jobs, planner, Batch(jobs.token, pack, entries, memory, disk, most_memory), grant)

    def _checked_config(self, image: Image, tasks: Sequence[Task]) -> ImageConfig:
        """A task whose command it leaves empty is refused."""
        needy = list(filter(needs_config, tasks))
        if not (needy or any(task.use_entrypoint is None for task in tasks)):
            return ImageConfig()
        config = self.services.images.config_of(image, is_needed=bool(needy))
        for task in (task for task in needy if not task.script):
            config.command_of(task)
        return config


def _with_history(resolved: ResolvedTask, entry: Entry, leftovers: Leftovers | None) -> ResolvedTask:
    if leftovers:
        resolved = leftovers.applied_to(resolved)
    return replace(resolved, checkpoint=entry.checkpoint) if entry.checkpoint else resolved


def _secrets(jobs: JobSet, tasks: Sequence[ResolvedTask]) -> dict[str, str]:
    """By file name, shell code that exports those of the task whose index is in $1."""
    files: defaultdict[str, str] = defaultdict(str)
    for index, task in enumerate(resolved.task for resolved in (tasks if jobs.secrets_differ else tasks[:1])):
        given = {name: secret.get_secret_value() for name, secret in task.secret_env.items()}
        values = {name: given[name] if name in given else os.environ[name] for name in task.secrets}
        hide(*values.values())
        declared = (value for name, value in values.items() if name not in given)
        code = "\n".join([*exports(values), *masks(declared, SHORTEST_DECLARED_SECRET), *masks(given.values()), ""])
        files[jobs.secrets(index // jobs.pack)] += f"case $1 in {index})\n{code}esac\n" if jobs.secrets_differ else code
    return files
