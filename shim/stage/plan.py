"""The plan: everything that a job needs to know, as plain data that never meets the submit language.

Each line is `OWNER SECTION TEXT`, where the owner is `job`, a task's index or `parcel`. The bootstrap
writes each section to a file. `plan-variables.sh` and the heads of `shim-lib/*.sh` describe them.
"""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import join, quote

from shim.settings import Settings
from shim.stage.parcels import Item, Parcel, Staged
from shim.stage.shape import Shape
from shim.task import Output, names
from shim.task.paths import GLOB
from shim.task.units import MIB
from shim.workdir.formats import FORMAT
from shim.workdir.keys import NOTE, RunKeys, WorkdirKeys

TASKS_PER_PLAN = 100
WORTH_CACHING = 8 * MIB


def jobs_per_plan(pack: int) -> int:
    return max(1, TASKS_PER_PLAN // pack)


def section(owner: object, name: str, lines: Iterable[str]) -> str:
    # A value may itself hold newlines, so every physical line gets the tag.
    tag = f"{owner} {name} "
    return "".join(tag + line.replace("\n", "\n" + tag) + "\n" for line in lines)


def exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {name}={quote(value)}" for name, value in variables.items()]


def _assignments(**variables: object) -> list[str]:
    return [" ".join(f"{name}={quote(str(value))}" for name, value in variables.items())]


@dataclass(frozen=True)
class Planner:
    """Writes the plans of one batch."""

    run: RunKeys
    token: str
    shape: Shape
    tasks: Sequence[Staged]
    pack: int
    s5cmd: str
    settings: Settings

    def plans(self) -> Iterator[str]:
        step = jobs_per_plan(self.pack) * self.pack
        head = self._job()
        for start in range(0, len(self.tasks), step):
            parcels: dict[str, Parcel] = {}
            tasks = [self._task(index, parcels) for index in range(start, min(start + step, len(self.tasks)))]
            contents = (section("parcel", id, (item.line() for item in p.items)) for id, p in parcels.items())
            yield "".join([head, *tasks, *contents])

    def _job(self) -> str:
        settings = self.settings
        variables = _assignments(
            token=self.token,
            notes=f"{self.run.index}{NOTE}{FORMAT}.{self.token}.",
            pack=self.pack,
            task_count=len(self.tasks),
            s5cmd=self.s5cmd,
            runtime=self.shape.runtime if self.shape.image else "",
            staging=settings.staging,
            worker_cache=settings.worker_cache or "",
            cache_limit_kb=settings.worker_cache_size // 1024,
            part_size_mb=settings.part_size // MIB,
            tries=settings.transfer_tries,
            stall_seconds=settings.stall_timeout,
            memory_retries=len(self.shape.memory_steps) - 1,
        )
        mounts = [
            *(f"scratch\t{path}" for path in self.shape.scratch),
            *(f"site\t{path}" for path in self.shape.site_mounts),
            *(f"{_access(mount.read_only)}\t{mount.target}" for mount in self.shape.worker_mounts),
        ]
        return section("job", "settings", variables) + section("job", "mounts", mounts)

    def _task(self, index: int, parcels: dict[str, Parcel]) -> str:
        staged = self.tasks[index]
        task, keys = staged.task, WorkdirKeys(staged.workdir, staged.task.own_markers)
        variables = _assignments(
            markers=keys.markers,
            records=keys.private,
            quoted_markers=quote(keys.markers),
            workdir=staged.workdir,
            workdir_at=task.workdir_at or "",
            cwd=task.cwd or "",
            time_limit=task.time or 0,
            retries=task.retries,
            export_keys="yes" if task.export_credentials or self.settings.export_credentials else "",
        )
        environment = {"SHIM_RUN": self.run.name, "SHIM_TASK": task.name or "", **task.env}
        places = []
        for parcel, *where in self._places(staged):
            parcels[parcel.id] = parcel
            places.append("\t".join([parcel.id, *where]))
        return "".join(
            [
                section(index, "settings", variables),
                section(index, "command", [*exports(environment), f"exec {join(task.command)}"]),
                section(index, "places", places),
                section(index, "inputs", [source.name for source in task.inputs]),
                section(index, "outputs", map("\t".join, _outputs(staged))),
            ]
        )

    def _places(self, staged: Staged) -> Iterator[tuple[Parcel, str, str, str, str, str]]:
        """`PARCEL ROLE SHARING DIRECTORY TARGET SOURCE`. SOURCE is the prefix to mount instead, or `-`."""
        task = staged.task
        # A wrapper writes `.exitcode` where it works. On a mount that would publish it too early.
        mountable = not (task.workdir_at or task.own_markers)
        yield staged.prepared, "workdir", "none", ".", ".", staged.workdir if mountable else "-"
        own: list[Item] = []
        for parcel in staged.inputs:
            if (sharing := self._sharing(parcel)) == "none":
                own.extend(parcel.items)
            else:
                yield parcel, "inputs", sharing, ".", ".", "-"
        if own:
            yield Parcel(tuple(own)), "inputs", "none", ".", ".", "-"
        for mount, parcel in staged.s3_mounts:
            directory = posixpath.dirname(mount.target) if parcel.is_file else mount.target
            sharing = self._sharing(parcel)
            if sharing == "pack" and mount.read_only and mount.target in self.shape.scratch:
                sharing = "none"  # it simply stays in place for the next task
            source = "-" if parcel.is_file else names.s3_prefix(mount.source)
            yield parcel, _access(mount.read_only), sharing, directory, mount.target, source

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(parcel.id for staged in self.tasks for parcel in (*staged.inputs, *staged.mounts))

    def _sharing(self, parcel: Parcel) -> str:
        shared = self._uses[parcel.id] > 1
        is_tree = any(item.kind == "t" for item in parcel.items[:1])
        worth_it = is_tree or (shared and parcel.size >= WORTH_CACHING)
        if self.settings.worker_cache and worth_it and parcel.size <= self.settings.worker_cache_size:
            return "worker"
        return "pack" if shared and self.pack > 1 else "none"


def _access(read_only: bool) -> str:
    return "read-only" if read_only else "read-write"


def _outputs(staged: Staged) -> Iterator[tuple[str, ...]]:
    task = staged.task
    yield from (_declared(output, staged.workdir) for output in task.outputs)
    if not task.outputs:
        yield "new", ".", ".", "./", staged.workdir, "-"
    for mount, parcel in staged.s3_mounts:
        if not mount.read_only and parcel.is_file:
            directory, name = posixpath.split(mount.target)
            yield "new", directory, f"./{name}", "./", mount.source + "/", mount.source
        elif not mount.read_only:
            yield "new", mount.target, ".", "./", names.s3_prefix(mount.source), "-"


def _declared(output: Output, workdir: str) -> tuple[str, ...]:
    kind, pattern, destination = "glob" if output.is_glob else "literal", output.pattern, output.destination
    if not destination:
        return kind, ".", f"./{pattern}", "./", workdir, workdir + pattern
    folder = names.s3_prefix(destination)
    if output.is_glob:
        fixed = GLOB.split(pattern)[0].rpartition("/")[0]
        return kind, ".", f"./{pattern}", f"./{fixed}/" if fixed else "./", folder, folder + posixpath.basename(pattern)
    file_url = destination + posixpath.basename(pattern) if destination.endswith("/") else destination
    return kind, ".", f"./{pattern}", f"./{pattern}/", folder, file_url
