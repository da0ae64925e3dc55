"""The record of one change to a run: what was asked for, and what was done about it. It is never changed."""

import gzip
import io
import json
import zlib
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from shim.errors import InvalidInputError
from shim.formats.locks import Lock
from shim.formats.older_submissions import upgraded
from shim.formats.states import Cause, State
from shim.formats.versions import UnreadableError, opened, reading
from shim.task import Task
from shim.task.names import S3

SUBMISSION_FORMAT = 3
MAX_SUBMISSION_BYTES = 1024 * 2**20

Contents = dict[str, str]
"""The digest of each thing that a definition only names: `image`, `input NAME`, `mount TARGET` and so on."""
Attempts = dict[str, str]
"""By task name, the token of the attempt's batch. In format 2 that is empty, and means the last."""


@dataclass(frozen=True, slots=True)
class Want:
    """A task as it was asked for. Its definition stays JSON text, so that `status` need not validate thousands."""

    name: str
    definition: str
    contents: Contents  # less the outputs of its parents, which may not exist yet
    origin: str | None = None  # USER:DIRECTORY
    step: str | None = None
    parents: list[str] | None = None
    workdir: str | None = None
    own_markers: bool = False
    bundles: dict[str, str] | None = None  # the stored copy of each local input
    package_list: str | None = None  # the key of its `conda` and `pip` as they were read
    cache: str | None = None  # with `cache: true`, what counts for the cache beside the fingerprint
    kind: str | None = None  # with a request of `auto`, the key of the tasks that it is sized with
    older_digests: dict[str, str] | None = None  # in the place of `contents`, from formats 1 and 2
    has_every_cell: bool = False  # as tasks of those formats have, whichever they name

    @property
    def task(self) -> Task:
        return Task(**json.loads(self.definition))

    @property
    def destinations(self) -> set[str]:
        outputs = json.loads(self.definition).get("outputs", ()) if '"destination"' in self.definition else ()
        return {output["destination"] for output in outputs if "destination" in output}

    @property
    def written_mounts(self) -> set[str]:
        mounts = json.loads(self.definition).get("mounts", ()) if '"mounts"' in self.definition else ()
        return {each["source"] for each in mounts if each["source"].startswith(S3) and not each.get("read_only")}


@dataclass(frozen=True, slots=True)
class Entry:
    """An attempt at the want of this name in the same submission."""

    name: str
    contents: Contents | None = None  # those that the want lacks
    reason: str | None = None  # why an earlier attempt did not do
    checkpoint: str | None = None  # the identity under which it is saved
    source: str | None = None  # the RUN/TASK whose result is copied, in the place of a job


@dataclass(frozen=True)
class Batch:
    """Attempts that ask the same of the pool: one cluster, whose job N runs the Nth `pack` of entries."""

    token: str
    pack: int
    entries: list[Entry]
    memory: int | None = None  # in bytes, what a request of `auto` came to
    disk: int | None = None
    most_memory: int | None = None  # and how far it could grow

    @property
    def is_from_cache(self) -> bool:
        return self.entries[0].source is not None


@dataclass(frozen=True)
class Ending:
    """The state of a want that gets no attempt."""

    state: State
    cause: Cause | None
    reason: str


@dataclass(frozen=True)
class Command:
    line: str | None = None  # what to type to ask for the same tasks, as things are then
    files: dict[str, str] = field(default_factory=dict)  # the version of the task file and of the table, by path
    headings: dict[str, str] = field(default_factory=dict)  # by column, as they were typed, where that differs


@dataclass(frozen=True)
class Manner:
    """How wants are to be submitted, now or when their turn comes."""

    host: str
    backend: str
    schedd: str | None
    pool: str | None
    site: dict[str, Any]
    pack: int = 1
    home: dict[str, Any] | None = None  # of a retry: the run's own settings, which the next retry starts from again
    command: Command = field(default_factory=Command)

    @property
    def scheduler(self) -> dict[str, str | None]:
        """The settings that lead to its jobs."""
        return {"backend": self.backend, "schedd": self.schedd, "pool": self.pool}

    @property
    def settings(self) -> dict[str, Any]:
        return self.site | self.scheduler


@dataclass(frozen=True)
class Submission:
    """Its parts take effect in this order. Each list of text holds the names of tasks."""

    manner: Manner
    """The scheduler, the pool's settings, the size of a pack, and the command to repeat."""
    abandoned: Attempts = field(default_factory=dict)
    """The attempts that never reached the scheduler, and are forgotten."""
    wants: list[Want] = field(default_factory=list)
    """Each task's definition, with the digests of its software and inputs. It is pending until it is answered."""
    forced: list[str] = field(default_factory=list)
    """The wants that are to run even if they are done."""
    batches: list[Batch] = field(default_factory=list)
    """New attempts."""
    reused: Attempts = field(default_factory=dict)
    """The wants that their last attempt stands for."""
    endings: dict[str, Ending] = field(default_factory=dict)
    """The wants that get no attempt."""
    left: list[str] = field(default_factory=list)
    """The tasks that are no longer members."""
    listings: dict[str, dict[str, str]] = field(default_factory=dict)
    """The files that were in each place that a task both reads and writes."""
    locks: dict[str, Lock] = field(default_factory=dict)
    """By digest, those of its wants that the run did not have."""

    def encode(self) -> bytes:
        """A want at a time, since the whole of a large run's text would take a fifth of the launcher's memory."""
        with gzip.GzipFile(fileobj=(body := io.BytesIO()), mode="wb", compresslevel=1) as file:
            file.write(b'{"format":%d,"wants":[' % SUBMISSION_FORMAT)
            for number, want in enumerate(self.wants):
                file.write((b"," if number else b"") + _WANT.dump_json(want, exclude_defaults=True))
            file.write(b"]," + _ADAPTER.dump_json(self, exclude={"wants"}, exclude_defaults=True)[1:])
            if file.tell() >= MAX_SUBMISSION_BYTES:
                raise InvalidInputError("These tasks' definitions take more than 1 GB. Split them into several runs.")
        return body.getvalue()

    @staticmethod
    def parse(body: bytes, url: str) -> "Submission":
        with opened(_inflate(body, url), url, SUBMISSION_FORMAT) as fields:
            found = _ADAPTER.validate_python(fields if fields["format"] == SUBMISSION_FORMAT else upgraded(fields))
            names = {want.name for want in found.wants}
            if not all(batch.entries and names >= {entry.name for entry in batch.entries} for batch in found.batches):
                raise ValueError("an attempt has no want")
            return found


_ADAPTER, _WANT = TypeAdapter(Submission), TypeAdapter(Want)


def _inflate(body: bytes, url: str) -> bytes:
    inflater = zlib.decompressobj(wbits=31)  # unlike GzipFile, it reserves no more memory than it fills
    with reading(url):
        text = inflater.decompress(body, MAX_SUBMISSION_BYTES + 1)
    if len(text) > MAX_SUBMISSION_BYTES:
        raise UnreadableError(f"{url} unpacks to more than 1 GB, which no run does. Delete it, or use another --name.")
    return text if inflater.eof else b""
