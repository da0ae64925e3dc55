"""The handle of one submitted task, which reads like a `concurrent.futures.Future`."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shim.errors import ShimError
from shim.run import results
from shim.run.run import Run
from shim.run.status import Status
from shim.workdir.states import State

LOG_LIMIT = 32 * 2**20


@dataclass(frozen=True)
class Result:
    exit_code: int
    workdir: str
    outputs: Mapping[str, str]  # from each output's name, file or directory, to its s3:// address


class TaskFailedError(ShimError):
    """A task failed or was cancelled."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"{self.status.address} {self.status.state}. {self.status.reason or ''}".strip()


class Job:
    """Made by an Executor. `Executor.attach(job.id)` finds it again in any later process."""

    def __init__(self, run: Run, name: str) -> None:
        self._run = run
        self.name = name
        self.id = f"{run.name}/{name}"

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> Status:
        """The latest known state. All the jobs of a run share one poll, so asking often costs nothing."""
        self._run.poll(read_only=True)
        return self._run.statuses([self.name])[0]

    def done(self) -> bool:
        return self.status().state.is_final

    def wait(self, timeout: float | None = None) -> Status:
        """The final status, whatever it is. Raises TimeoutError after `timeout` seconds, and the task goes on."""
        for _ in self._run.follow([self.name], timeout):
            pass
        return self._run.statuses([self.name])[0]

    def result(self, timeout: float | None = None) -> Result:
        """Waits, and raises TaskFailedError unless the task succeeded."""
        status = self.wait(timeout)
        if status.state is not State.SUCCEEDED:
            raise TaskFailedError(status)
        stored = results.outputs(self._run.tracker, self.name)
        return Result(status.exit_status, status.workdir, {each.name: each.url for each in stored})

    def cancel(self) -> bool:
        """False if the task had already ended."""
        return bool(self._run.cancel([self.name]))

    def stdout(self, limit: int | None = LOG_LIMIT) -> str:
        """What the command has printed so far. Past `limit` bytes, its end, after a line that says so."""
        return self._stream("out", limit)

    def stderr(self, limit: int | None = LOG_LIMIT) -> str:
        return self._stream("err", limit)

    def fetch(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Waits, then downloads the outputs and verifies them. A failed task's are those that it got to write."""
        self.wait()
        return results.fetch(self._run.tracker, {self.name: Path(directory)})

    def _stream(self, stream: str, limit: int | None) -> str:
        end, skipped = results.tail(self._run.tracker, self.name, stream, limit)
        heading = f"[The first {skipped} bytes are left out. `shim logs {self.id}` or limit=None gives all.]\n"
        return heading * bool(skipped) + end.decode(errors="replace")


def as_completed(jobs: Iterable[Job], timeout: float | None = None) -> Iterator[Job]:
    """Yields each job as it ends. Raises TimeoutError if some have not after `timeout` seconds."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pending: defaultdict[Run, dict[str, Job]] = defaultdict(dict)
    for job in jobs:
        pending[job._run][job.name] = job
    while pending:
        pause = min(run.poll() for run in pending)
        for run, waiting in list(pending.items()):
            yield from (waiting.pop(name) for name in run.ended(list(waiting)))
            if not waiting:
                del pending[run]
        if pending and time.monotonic() >= deadline:
            raise TimeoutError(f"{sum(map(len, pending.values()))} jobs have not ended")
        time.sleep(max(0, min(pause, deadline - time.monotonic())) if pending else 0)
