"""The record of one submission. It is stored before any job exists, and never changed."""

import gzip
import io
import json
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from shim.formats.states import Cause, State
from shim.formats.versions import FORMAT, UnreadableError, check_format, reading
from shim.task import Task

MAX_SUBMISSION_BYTES = 1024 * 2**20
PIPELINE_FORMAT = 2  # a reader of format 1 would hand waiting tasks to the scheduler


@dataclass(frozen=True, slots=True)
class Entry:
    """One task. Its definition stays JSON text, so that `status` need not validate thousands of them."""

    name: str
    definition: str
    digests: dict[str, str]  # of what the definition only names: see submit/reuse.py
    workdir: str | None = None
    own_markers: bool = False
    bundles: dict[str, str] | None = None  # the stored copy of each local input
    etags: str | None = None  # a word for each input: a file's ETag, or a digest of several files'
    parents: list[str] | None = None
    checkpoint: str | None = None  # the identity under which it is saved

    @property
    def task(self) -> Task:
        return Task(**json.loads(self.definition))


@dataclass(frozen=True)
class Ending:
    state: State
    cause: Cause | None
    reason: str


@dataclass(frozen=True)
class Batch:
    """Tasks that ask the same of the pool: one cluster, whose job N runs the Nth `pack` of entries."""

    token: str
    pack: int
    entries: list[Entry]
    image: str | None = None
    image_digest: str | None = None  # as its registry gave it when the batch was submitted
    # With either of these, no scheduler ever gets the batch.
    waits: bool = False  # for its tasks' parents. Each task moves to a later batch when its turn comes
    ending: Ending | None = None  # of tasks that were waiting

    @property
    def has_jobs(self) -> bool:
        return not (self.waits or self.ending)


@dataclass(frozen=True)
class Submission:
    host: str
    backend: str
    schedd: str | None
    pool: str | None
    site: dict[str, Any]
    batches: list[Batch]
    format: int = field(default=FORMAT)
    home: dict[str, Any] | None = None  # of a retry: the run's own settings, which the next retry starts from again
    kept: list[str] = field(default_factory=list)  # tasks whose last batch with jobs counts again
    dropped: list[str] = field(default_factory=list)  # tasks that the run's pipeline no longer has

    @property
    def scheduler(self) -> dict[str, str | None]:
        """The settings that lead to its jobs."""
        return {"backend": self.backend, "schedd": self.schedd, "pool": self.pool}

    @property
    def settings(self) -> dict[str, Any]:
        return self.site | self.scheduler

    def encode(self) -> bytes:
        is_plain = not (self.kept or self.dropped) and all(batch.has_jobs for batch in self.batches)
        versioned = replace(self, format=FORMAT if is_plain else PIPELINE_FORMAT)
        return gzip.compress(_ADAPTER.dump_json(versioned), compresslevel=1)

    @staticmethod
    def parse(body: bytes, url: str) -> "Submission":
        with reading(url):
            fields = json.loads(_inflate(body, url))
            check_format(fields.get("format"), url, PIPELINE_FORMAT)
            return _ADAPTER.validate_python(fields)


_ADAPTER = TypeAdapter(Submission)


def _inflate(body: bytes, url: str) -> bytes:
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_SUBMISSION_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError("not gzip") from error
    if len(text) > MAX_SUBMISSION_BYTES:
        raise UnreadableError(f"{url} unpacks to more than 1 GB, which no run does. Delete it, or use another --name.")
    return text
