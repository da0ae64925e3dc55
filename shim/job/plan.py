"""The plan: everything that a job needs to know, as plain data that never meets the submit language.

Each line is `KIND NAME TEXT`. The lines of `job all` and of `task INDEX` are shell assignments to the variables that
`shim-lib/variables.sh` describes, and those of `list ID` are a fetch list.
"""

import json
import posixpath
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from shlex import join, quote

from shim.formats import FORMAT, NOTE, RunKeys, WorkdirKeys
from shim.job.entrypoint import ImageConfig
from shim.job.fetch_list import KNOWN_MD5, FetchList, Item, Kind, ResolvedTask
from shim.job.requirements import JobRequirements
from shim.logs import SHORTEST_SECRET
from shim.settings import Settings
from shim.task import GLOB, MIB, Output, Task, Url, names

WRAPPER = ".command.run"
TASKS_PER_PLAN = 100
CHECKPOINT_EVERY = 600
LONG_LIST = 20
FEW_FILES, FEW_BYTES = 8, MIB
WORTH_CACHING = 8 * MIB
SHORTEST_PART_OF_JSON = 20
_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
_INERT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\$`]|\\.|\$(?!\())*"|(?<![^\s;&|(])#[^\n]*|\|\||>\|""", re.S)


def jobs_per_plan(pack: int) -> int:
    return max(1, TASKS_PER_PLAN // pack)


def _section(kind: str, name: object, lines: Iterable[str]) -> str:
    # A value may itself hold newlines, so every physical line gets the tag.
    tag = f"{kind} {name} "
    return "".join(tag + line.replace("\n", "\n" + tag) + "\n" for line in lines)


def exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {name}={quote(value)}" for name, value in variables.items()]


def masks(secrets: Iterable[str], shortest: int = SHORTEST_SECRET) -> list[str]:
    """The lines that `shim-lib/masks.sh` describes."""
    lines = [line.strip() for secret in secrets for line in secret.splitlines()]
    lines += [password for line in lines for password in _PASSWORD.findall(line) if len(password) >= SHORTEST_SECRET]
    spellings = (spelt for line in lines if len(line) >= shortest for spelt in _spellings(line))
    texts = {*spellings, *(part for line in lines for part in _parts(line))}
    return [f"#mask {text}" for text in sorted(texts, key=lambda text: (-len(text), text))]


def _parts(line: str) -> list[str]:
    """What lies between the characters that programs escape. JSON's keys are words that results may hold too."""
    shortest = SHORTEST_PART_OF_JSON if re.search(r'"\s*:', line) else SHORTEST_SECRET
    return [part for part in map(str.strip, re.split(r"""['"\\$`\t]""", line)) if len(part) >= shortest]


def _spellings(text: str) -> list[str]:
    """As it is, and as `set -x`, `export -p`, JSON and Python write it."""
    quoted = [text.replace("'", escape) for escape in ("'\\''", "'\"'\"'")]
    return [text, *quoted, re.sub(r'["\\$`]', r"\\\g<0>", text), json.dumps(text)[1:-1], repr(text)[1:-1]]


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
    needs: JobRequirements
    tasks: Sequence[ResolvedTask]
    pack: int
    s5cmd: str
    settings: Settings
    image: ImageConfig
    packages: FetchList
    peak_units: int
    now: float = field(default_factory=time.time)

    def plans(self) -> Iterator[str]:
        step = jobs_per_plan(self.pack) * self.pack
        head = self._job()
        for start in range(0, len(self.tasks), step):
            fetch_lists = {self.packages.id: self.packages} if self.packages.items else {}
            tasks = [self._task(index, fetch_lists) for index in range(start, min(start + step, len(self.tasks)))]
            lines = {id: [*map(Item.line, each.items), *each.time_lines(self.now)] for id, each in fetch_lists.items()}
            yield "".join([head, *tasks, *(_section("list", id, each) for id, each in lines.items())])

    def _job(self) -> str:
        settings = self.settings
        notes = f"{self.run.index}{NOTE}{FORMAT}.{self.token}."
        mounts = [
            *(("scratch", path) for path in self.needs.scratch),
            *(("site", path) for path in self.needs.site_mounts),
            *((_access(mount.read_only), mount.target) for mount in self.needs.worker_mounts),
        ]
        variables = _assignments(
            token=self.token,
            notes=notes,
            quoted_notes=quote(notes),
            mounts=_list(mounts),
            pack=self.pack,
            task_count=len(self.tasks),
            s5cmd=self.s5cmd,
            runtime=self.needs.runtime if self.needs.image else "",
            packages=self.packages.items and self.packages.id,
            proxy=settings.worker_proxy,
            staging=settings.staging,
            worker_cache=settings.worker_cache,
            cache_limit_kb=settings.worker_cache_size // 1024,
            part_size_mb=settings.part_size // MIB,
            tries=settings.transfer_tries,
            stall_seconds=settings.stall_timeout,
            has_checkpoints=self.needs.checkpoints and "yes",
            grace_seconds=self.needs.checkpoints and max(1, settings.checkpoint_grace // 2),
            memory_retries=not self.needs.auto_memory and len(self.needs.memory_steps) - 1,
            most_memory_mb=self.needs.auto_memory and self.needs.memory_steps[-1],
            most_disk_kb=self.needs.auto_disk and self.needs.disk_steps[-1] * 1024,
            ample_memory_mb=self.needs.ample_memory,
            ample_disk_kb=self.needs.ample_disk * 1024,
            peak_units=self.peak_units,
        )
        return _section("job", "all", variables)

    def _task(self, index: int, fetch_lists: dict[str, FetchList]) -> str:
        resolved = self.tasks[index]
        task, keys = resolved.task, WorkdirKeys(resolved.workdir, resolved.task.own_markers)
        environment = {"SHIM_RUN": self.run.name, "SHIM_TASK": task.name or "", **self.image.variables_of(task)}
        if task.step:
            environment[names.STEP_VARIABLE] = task.step
        may_mount = self.settings.staging != "fetch"
        places = [place for place in self._places(resolved) if place[0].items or may_mount]
        early = places[0][0] if places and not task.workdir_at and self._may_come_early(*places[0][:3]) else None
        fetch_lists.update((fetch_list.id, fetch_list) for fetch_list, *_ in places if fetch_list.items)
        is_wrapper = task.own_markers or any(item.name == WRAPPER for item in resolved.prepared.items)
        variables = _assignments(
            workdir=resolved.workdir,
            markers=keys.markers,
            quoted_markers=quote(keys.markers),
            records=keys.private,
            quoted_records=quote(keys.private),
            workdir_at=task.workdir_at,
            cwd=self.image.cwd_of(task),
            variables="\n".join(exports(environment | task.env)),
            command=_launch(task, self.image),
            **self.image.entry_of(task),
            checkpoint=task.checkpoint,
            checkpoints=resolved.checkpoint and keys.checkpoint(resolved.checkpoint),
            checkpoint_every=task.checkpoint and (task.checkpoint_every or CHECKPOINT_EVERY),
            time_limit=task.time,
            retries=task.retries,
            export_keys=(task.export_credentials or self.settings.export_credentials) and "yes",
            wrapper=is_wrapper and "yes",
            places=_list([each.id if each.items else "-", *where, self._store_of(each)] for each, *where in places),
            **_early_variables(early, self.now) if early else {},
            urls=_list(self._urls(resolved)),
            input_names=may_mount and "\n".join(resolved.input_names),
            input_bytes=resolved.size,
            outputs=_list(_outputs(resolved)),
            protected="\n".join(resolved.protected),
            replaced="\n".join(resolved.replaced),
        )
        return _section("task", index, variables)

    def _may_come_early(self, fetch_list: FetchList, role: str, sharing: str) -> bool:
        """A few small files that one md5sum proves, from the store of the markers."""
        is_few = len(fetch_list.items) <= FEW_FILES and fetch_list.size <= FEW_BYTES
        is_plain = (role, sharing, self._store_of(fetch_list), self.settings.staging) == (
            "inputs",
            "none",
            "-",
            "fetch",
        )
        return is_few and is_plain and all(i.kind in "fxt" and i.part_mib in (0, KNOWN_MD5) for i in fetch_list.items)

    def _store_of(self, fetch_list: FetchList) -> str:
        return (self.settings.store_of(fetch_list.items[0].url) if fetch_list.items else None) or "-"

    def _urls(self, resolved: ResolvedTask) -> Iterator[tuple[str, ...]]:
        """The lines that `shim-lib/urls.sh` describes."""
        items = [each.items[0] for each in resolved.inputs if each.is_url]
        is_needed_again = self.needs.checkpoints or len({item.url for item in items}) < len(items)
        for item in items:
            file, checksum = Url(item.url, "").arrives_as, str(item.part_mib or "-")
            yield file, item.name, str(item.size), checksum, "cp" if is_needed_again else "mv", item.url

    def _places(self, resolved: ResolvedTask) -> Iterator[tuple[FetchList, str, str, str, str, str]]:
        """The lines that `shim-lib/inputs.sh` describes."""
        task = resolved.task
        # A wrapper writes `.exitcode` where it works, which a mount would publish too early. And on a mount,
        # earlier outputs would pass for new ones, and a failure would have overwritten what was there.
        is_used = resolved.replaced or resolved.prepared.items
        mountable = not (task.workdir_at or task.own_markers or is_used or task.checkpoint)
        yield resolved.prepared, "workdir", "none", ".", ".", resolved.workdir if mountable else "-"
        own: defaultdict[str, list[Item]] = defaultdict(list)
        apart = []
        for fetch_list in (each for each in resolved.inputs if each.items and not each.is_url):
            # Short lists are joined, to be fetched in one go. A long one that tasks share is written once for them all.
            is_long_and_shared = len(fetch_list.items) > LONG_LIST and self._uses[fetch_list.id] > 1
            if (sharing := self._sharing(fetch_list)) == "none" and not is_long_and_shared:
                own[self._store_of(fetch_list)].extend(fetch_list.items)
            else:
                apart.append((fetch_list, "inputs", sharing, ".", ".", "-"))
        yield from ((FetchList(tuple(items)), "inputs", "none", ".", ".", "-") for items in own.values())
        yield from apart
        for mount, fetch_list in resolved.s3_mounts:
            directory = posixpath.dirname(mount.target) if fetch_list.is_file else mount.target
            sharing = self._sharing(fetch_list)
            if sharing == "pack" and mount.read_only and mount.target in self.needs.scratch:
                sharing = "none"  # it simply stays in place for the next task
            is_fetched = fetch_list.is_file or fetch_list.folder or self.settings.store_of(mount.source)
            source = "-" if is_fetched or not mount.read_only else names.s3_prefix(mount.source)
            yield fetch_list, _access(mount.read_only), sharing, directory, mount.target, source

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(fetch_list.id for resolved in self.tasks for fetch_list in (*resolved.inputs, *resolved.mounts))

    def _sharing(self, fetch_list: FetchList) -> str:
        shared = self._uses[fetch_list.id] > 1
        is_tree = any(item.kind == "t" for item in fetch_list.items[:1])
        worth_it = is_tree or (shared and fetch_list.size >= WORTH_CACHING)
        if self.settings.worker_cache and worth_it and fetch_list.size <= self.settings.worker_cache_size:
            return "worker"
        return "pack" if shared and self.pack > 1 else "none"


def _early_variables(fetch_list: FetchList, now: float) -> dict[str, str]:
    """Those that `shim-lib/inputs.sh` describes."""
    items = fetch_list.items
    steps = [f"{item.kind}\t./{item.name}" for item in items if item.kind is not Kind.FILE]
    return {
        "early": _list((quote(item.url), quote(item.name), item.name) for item in items),
        "early_digests": "\n".join(f"{item.etag}  ./{item.name}" for item in items),
        "early_steps": "\n".join([*steps, *fetch_list.time_lines(now)]),
    }


def _launch(task: Task, image: ImageConfig) -> str:
    """`run_script` and `become` are in shim-lib/launch.sh."""
    if task.script:
        return join(["run_script", task.script, "pipe" if has_pipe(task.script) else ""]) + ' "$1"'
    return join(["become", *image.command_of(task)])


def _access(read_only: bool) -> str:
    return "read-only" if read_only else "read-write"


def _outputs(resolved: ResolvedTask) -> Iterator[tuple[str, ...]]:
    task = resolved.task
    yield from (_declared(output, resolved.workdir) for output in task.outputs)
    if not task.outputs:
        yield "new", ".", ".", "./", resolved.workdir, "-"
    for mount, fetch_list in resolved.s3_mounts:
        if not mount.read_only and fetch_list.is_file:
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
    return kind, ".", f"./{pattern}", f"./{pattern}/", folder, output.url_of_file(workdir)


def has_pipe(script: str) -> bool:
    """It errs towards yes, as for a `case` pattern, and for code that the script reads from elsewhere."""
    return bool(re.search(r"\||(^|[;&(\n])\s*(\.|eval)\s", _INERT.sub("", script)))
