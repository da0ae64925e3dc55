"""The task: everything that one run of one command needs, validated once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, model_validator

from shim.errors import InvalidInputError
from shim.logs import holds_a_secret, looks_secret
from shim.task import names
from shim.task.base import Frozen, FrozenDict, FrozenMapping, explain
from shim.task.image import Image, ImageKind, Runtime, canonical_image
from shim.task.packages import checked_entry, entries_of
from shim.task.paths import Input, Mount, Output, is_named, may_be_glob
from shim.task.site_keys import SiteKeys
from shim.task.units import AUTO, Duration, Size, SizeOrAuto

MAX_WORD_BYTES = 128 * 1024 - 1  # Linux's limit on one argument or variable
WHAT_TO_RUN = {"command", "script"}
IMAGES_WORKDIR = "WORKDIR"
_BOTH = "both a command and a script are given. Keep one."


def _word(text: str) -> str:
    if "\0" in text or len(text.encode()) > MAX_WORD_BYTES:
        raise ValueError("a program cannot be given a NUL or more than 128 KB in one value. Put it in an input file.")
    return text


def _variable(name: str) -> str:
    if not names.VARIABLE.fullmatch(name):
        raise ValueError(f"{name.partition('=')[0]!r} cannot name a variable. Use letters, digits and _ alone.")
    return name


def _start_directory(path: str) -> str:
    return path if path in ("/", IMAGES_WORKDIR) else names.absolute_path(path)


def _each_once(items: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(dict.fromkeys(items)) if len(items) > 1 else items


def _is_a_count(variable: str, value: object) -> bool:
    """As in MAX_TOKEN_LEN=128."""
    return not looks_secret(re.sub("(?i)TOKEN_", "", variable)) and bool(re.fullmatch(r"\d{1,7}", str(value)))


Word = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v), AfterValidator(_word)]
Variable = Annotated[str, AfterValidator(_variable)]
Packages = Annotated[
    tuple[Annotated[str, AfterValidator(checked_entry)], ...], BeforeValidator(lambda v: entries_of(v))
]
AbsolutePath = Annotated[str, AfterValidator(names.absolute_path)]


class Task(Frozen):
    """One command in one container."""

    name: Annotated[str, AfterValidator(names.task_name)] | None = None
    """It has no slash, leading dot or outer spaces."""
    step: Annotated[str, AfterValidator(names.task_name)] | None = None
    """Its step. A pipeline sets it, and a task file cannot."""
    row: Annotated[dict[str, Word], AfterValidator(FrozenDict)] = FrozenDict()
    """Its cells by column. A table sets them, and a task file cannot."""
    image: Annotated[str, AfterValidator(canonical_image)] | None = None
    """It is needed unless there are packages, or `submit` has `universe = vanilla` or `local`."""
    conda: Packages = ()
    """Packages, or files that list them."""
    pip: Packages = ()
    """The same."""
    runtime: Runtime = "any"
    """`any`, `docker` or `apptainer`."""
    command: tuple[Word, ...] = ()
    """A list of words, which runs as it is. A single string is a script."""
    script: Word | None = None
    """Shell code that stops at any failure."""
    use_entrypoint: bool | None = None
    """Whether the command goes to the image's ENTRYPOINT. By default it does if that activates an environment."""
    use_home: bool = False
    """Keep the image's `ENV HOME`, as a docker line does."""
    env: Annotated[dict[Variable, Word], AfterValidator(FrozenDict)] = FrozenDict()
    """One that is named like a secret is treated as one, unless it is a cell, or a count as in `MAX_TOKEN_LEN=128`."""
    secrets: tuple[Variable, ...] = ()
    """Names whose values come from the caller's environment, and are never stored."""
    inputs: Annotated[tuple[Input, ...], AfterValidator(_each_once)] = ()
    """Each is `[NAME=]SOURCE`, or `{name, source, optional}`. A local path that could be read both ways is refused."""
    outputs: Annotated[tuple[Output, ...], AfterValidator(_each_once)] = ()
    """Each is `PATTERN[=s3://…]`, or `{pattern, destination, literal}`. No `**`. By default, every new path."""
    mounts: Annotated[tuple[Mount, ...], AfterValidator(_each_once)] = ()
    """Each is `SOURCE:TARGET[:ro]`, or `{source, target, read_only}`."""
    scratch: tuple[AbsolutePath, ...] = ()
    """Empty writable directories, at absolute paths."""
    workdir: Annotated[str, AfterValidator(names.s3_prefix)] | None = None
    """The S3 prefix that becomes the working directory. By default it is `ROOT/RUN/TASK/`."""
    workdir_at: AbsolutePath | None = None
    """The absolute path at which the working directory appears."""
    cwd: Annotated[str, AfterValidator(_start_directory)] | None = None
    """Where the command starts: a directory of the image, a mount or scratch; or `WORKDIR`, for the image's own."""
    cpus: int = Field(default=1, ge=1, le=10_000)
    memory: SizeOrAuto | None = None
    """`auto`, or a size like `512M`. Units are binary, and a bare number is refused. By default it is 1G."""
    disk: SizeOrAuto | None = None
    """The same. An image file and the packages are added to it. By default it is 2G and twice the inputs."""
    gpus: int = Field(default=0, ge=0, le=1000)
    gpu_memory: Size | None = None
    """The least that each GPU must have. The local backend ignores it."""
    gpu_capability: float | None = Field(default=None, gt=0, lt=100)
    """The same, for the CUDA compute capability, like `8.0`."""
    time: Duration | None = None
    """Like `90m`, `1h30m`, `1:30:00` or `2-00:00:00`. `90` and `1:30` are refused."""
    retries: int = Field(default=0, ge=0, le=100)
    """Extra runs after the command's own non-zero exit."""
    checkpoint: Annotated[str, AfterValidator(names.relative_path)] | None = None
    """A directory, inside the working one, that outlives an eviction."""
    checkpoint_every: Duration | None = None
    """By default, 10 minutes."""
    cache: bool = False
    """The task is deterministic, so another run may supply its result."""
    submit: SiteKeys = FrozenDict()
    """HTCondor's submit keys and `+Attributes`, which are passed on unaltered."""
    export_credentials: bool = False
    """The command gets the `AWS_*` variables and `$SHIM_S5CMD`."""
    own_markers: bool = False
    """An engine's wrapper uploads the markers itself, so the shim keeps to `.shim/`."""
    secret_env: FrozenMapping[SecretStr] = Field(default=FrozenDict(), exclude=True, repr=False)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InvalidInputError(explain(error, Task.model_fields)) from None

    def replace(self, **changes: Any) -> "Task":
        """A validated copy with some fields changed."""
        own = self.model_dump(exclude_defaults=True, exclude=WHAT_TO_RUN if WHAT_TO_RUN & changes.keys() else None)
        return Task(**{**own, "secret_env": self.secret_env, **changes})

    @property
    def parents(self) -> list[str]:
        """The tasks that it reads with `step://`, and so waits for."""
        return list(dict.fromkeys(parent for each in self.inputs if (parent := each.parent)))

    @property
    def destinations(self) -> list[str]:
        """The s3:// addresses that its outputs are sent to."""
        return [output.destination for output in self.outputs if output.destination]

    @property
    def written_places(self) -> list[str]:
        """The s3:// addresses that it names, and stores at or under."""
        mounted = (mount.source for mount in self.mounts if mount.is_s3 and not mount.read_only)
        return [*filter(None, [self.workdir]), *self.destinations, *mounted]

    @property
    def has_packages(self) -> bool:
        return bool(self.conda or self.pip)

    @property
    def is_auto_sized(self) -> bool:
        return AUTO in (self.memory, self.disk)

    @property
    def container(self) -> Image | None:
        return Image.parse(self.image) if self.image else None

    @property
    def scratch_directories(self) -> tuple[str, ...]:
        """The outermost absolute paths that the runtime must make writable."""
        wanted = {*self.scratch, *(mount.target for mount in self.mounts if mount.is_s3)}
        wanted |= {self.workdir_at} if self.workdir_at else set()
        return tuple(sorted(path for path in wanted if wanted.isdisjoint(map(str, PurePosixPath(path).parents))))

    @model_validator(mode="before")
    @classmethod
    def _take_text_for_a_script(cls, fields: Any) -> Any:
        if not isinstance(text := fields.get("command"), str):
            return fields
        if fields.get("script"):
            raise ValueError(_BOTH)
        return {name: value for name, value in fields.items() if name != "command"} | {"script": text}

    @model_validator(mode="before")
    @classmethod
    def _set_secrets_aside(cls, fields: Any) -> Any:
        """Keep a variable that is named like a secret out of `env`, and so out of every record. A cell is none."""
        env = fields.get("env")
        given = env if isinstance(env, Mapping) else {}
        hidden = {name: value for name, value in given.items() if holds_a_secret(str(name), str(value))}
        listed, row = fields.get("secrets", ()), fields.get("row")
        cells = row.values() if isinstance(row, Mapping) else ()
        hidden = {name: value for name, value in hidden.items() if value not in cells and not _is_a_count(name, value)}
        if not hidden or not isinstance(listed, list | tuple):
            return fields
        return {
            **fields,
            "env": {name: value for name, value in env.items() if name not in hidden},
            "secrets": [*listed, *(name for name in hidden if name not in listed)],
            "secret_env": {**fields.get("secret_env", {}), **{name: _word(str(v)) for name, v in hidden.items()}},
        }

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.command and self.script:
            raise ValueError(_BOTH)
        if self.use_entrypoint and not self.image:
            raise ValueError("use_entrypoint: there is no image to take it from. Give one.")
        if self.checkpoint_every and not self.checkpoint:
            raise ValueError("checkpoint_every is given, and no directory to save. Add --checkpoint DIR.")
        if self.cache and (self.workdir or not all(mount.read_only for mount in self.mounts)):
            raise ValueError("cache: what a task does to a workdir or a writable mount cannot be copied. Use outputs.")
        if not (self.command or (self.script or "").strip() or self.use_entrypoint):
            raise ValueError("command: there is nothing to run. Give a script or a command.")
        if self.runtime == "docker" and self.container and self.container.kind is not ImageKind.REGISTRY:
            raise ValueError(f"Docker cannot run {self.image}. Use --runtime apptainer, or an image in a registry.")
        if (self.gpu_memory or self.gpu_capability) and not self.gpus:
            raise ValueError("a GPU's memory or capability is given, and no GPU is asked for. Add --gpus 1.")
        # What a wildcard brings is known only once the store has been asked.
        refuse_overlap("inputs", [source.name for source in self.inputs if is_named(source) or not may_be_glob(source)])
        for source in self.inputs if self.checkpoint else ():
            refuse_overlap("the checkpoint and the input", [self.checkpoint or "", source.name])
        refuse_overlap("outputs", [o.pattern for o in self.outputs if not (o.is_glob or o.destination)])
        refuse_overlap("mounts", [mount.target for mount in self.mounts])
        for path in self.scratch_directories:
            if not (names.is_temporary(path) or re.fullmatch(r"[A-Za-z0-9_./=@+-]+", path)):
                raise ValueError(f"HTCondor cannot make the directory {path!r}. Use letters, digits and . _ - + = @")
        return self


def refuse_overlap(what: str, paths: Sequence[str]) -> None:
    if len(paths) < 2:
        return
    ordered = sorted(paths, key=lambda path: path.split("/"))
    for outer, inner in pairwise(ordered):
        if names.is_within(inner, outer):
            raise ValueError(f"{what} {outer!r} and {inner!r} overlap. Rename one, or name only the outer one.")


def exclusive_places(task: Task) -> Iterator[tuple[str, str]]:
    """What a named task cannot share with another in its run: its name, work directory and output addresses."""
    yield "the name", task.name or ""
    if task.workdir:
        yield "the work directory", task.workdir
    for output in task.outputs:
        if output.destination and not output.is_glob:
            yield "the output", output.url_of_file("")


def check_together(tasks: Iterable[Task]) -> list[str]:
    """What stops these named tasks from sharing a run."""
    owners_of: dict[tuple[str, str], list[str]] = defaultdict(list)
    for task in tasks:
        for place in exclusive_places(task):
            owners_of[place].append(task.name or "")
    return [
        f"{', '.join(owners[:5])}: {len(owners)} tasks share {what} {value!r}. Give each its own."
        for (what, value), owners in owners_of.items()
        if len(owners) > 1
    ]
