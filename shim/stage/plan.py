"""The plan: everything that a job needs to know, as plain data that never meets the submit language.

Each line is `KIND NAME TEXT`. The lines of `job all` and of `task INDEX` are shell assignments to the variables that
`shim-lib/variables.sh` describes, and those of `list ID` are a fetch list.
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

WRAPPER = ".command.run"
TASKS_PER_PLAN = 100
WORTH_CACHING = 8 * MIB


def jobs_per_plan(pack: int) -> int:
    return max(1, TASKS_PER_PLAN // pack)


def _section(kind: str, name: object, lines: Iterable[str]) -> str:
    # A value may itself hold newlines, so every physical line gets the tag.
    tag = f"{kind} {name} "
    return "".join(tag + line.replace("\n", "\n" + tag) + "\n" for line in lines)


def exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {name}={quote(value)}" for name, value in variables.items()]


def _assignments(**variables: object) -> list[str]:
    """One that is empty or 0 is left as the bootstrap declares it."""
    return [" ".join(f"{name}={quote(str(value))}" for name, value in variables.items() if value)]


def _list(rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(map("\t".join, rows))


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
            contents = (_section("list", id, (item.line() for item in p.items)) for id, p in parcels.items())
            yield "".join([head, *tasks, *contents])

    def _job(self) -> str:
        settings = self.settings
        notes = f"{self.run.index}{NOTE}{FORMAT}.{self.token}."
        mounts = [
            *(("scratch", path) for path in self.shape.scratch),
            *(("site", path) for path in self.shape.site_mounts),
            *((_access(mount.read_only), mount.target) for mount in self.shape.worker_mounts),
        ]
        variables = _assignments(
            token=self.token,
            notes=notes,
            quoted_notes=quote(notes),
            mounts=_list(mounts),
            pack=self.pack,
            task_count=len(self.tasks),
            s5cmd=self.s5cmd,
            runtime=self.shape.runtime if self.shape.image else "",
            staging=settings.staging,
            worker_cache=settings.worker_cache,
            cache_limit_kb=settings.worker_cache_size // 1024,
            part_size_mb=settings.part_size // MIB,
            tries=settings.transfer_tries,
            stall_seconds=settings.stall_timeout,
            memory_retries=len(self.shape.memory_steps) - 1,
        )
        return _section("job", "all", variables)

    def _task(self, index: int, parcels: dict[str, Parcel]) -> str:
        staged = self.tasks[index]
        task, keys = staged.task, WorkdirKeys(staged.workdir, staged.task.own_markers)
        environment = {"SHIM_RUN": self.run.name, "SHIM_TASK": task.name or "", **task.env}
        places = list(self._places(staged))
        parcels.update((parcel.id, parcel) for parcel, *_ in places if parcel.items)
        is_wrapper = task.own_markers or any(item.name == WRAPPER for item in staged.prepared.items)
        variables = _assignments(
            workdir=staged.workdir,
            markers=keys.markers,
            quoted_markers=quote(keys.markers),
            records=keys.private,
            quoted_records=quote(keys.private),
            workdir_at=task.workdir_at,
            cwd=task.cwd,
            command="\n".join([*exports(environment), f"exec {join(task.command)}"]),
            time_limit=task.time,
            retries=task.retries,
            export_keys=(task.export_credentials or self.settings.export_credentials) and "yes",
            wrapper=is_wrapper and "yes",
            places=_list([parcel.id if parcel.items else "-", *where] for parcel, *where in places),
            input_names=self.settings.staging != "fetch" and "\n".join(staged.input_names),
            input_bytes=staged.size,
            outputs=_list(_outputs(staged)),
            kept="\n".join(staged.kept),
            replaced="\n".join(staged.replaced),
        )
        return _section("task", index, variables)

    def _places(self, staged: Staged) -> Iterator[tuple[Parcel, str, str, str, str, str]]:
        """The lines that `shim-lib/inputs.sh` describes."""
        task = staged.task
        # A wrapper writes `.exitcode` where it works, which a mount would publish too early. And on a mount,
        # earlier outputs would pass for new ones.
        mountable = not (task.workdir_at or task.own_markers or staged.replaced)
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
            source = "-" if parcel.is_file or parcel.folder else names.s3_prefix(mount.source)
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
