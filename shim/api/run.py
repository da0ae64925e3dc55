"""The handle of a run's tasks, with a method for each command that takes `RUN[/TASK]`."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from shim.api.job import Job
from shim.errors import InvalidInputError, StoreError, some_of
from shim.formats.states import State
from shim.launcher import Launcher
from shim.logs import log
from shim.reports.stats import export
from shim.reports.stats.attempts import read_attempts
from shim.reports.stats.summary import Summary
from shim.reports.why import explain
from shim.results.clashes import clash_among
from shim.results.fetch import fetch
from shim.track import activity
from shim.track.status import Status


class Run:
    """Made by `Executor.open`. It stands for the tasks that the address selected."""

    def __init__(self, launcher: Launcher, tasks: Sequence[str]) -> None:
        self._launcher = launcher
        self._tasks = list(tasks)

    def __repr__(self) -> str:
        return f"<Run {self.name}, {len(self._tasks)} tasks>"

    @property
    def name(self) -> str:
        return self._launcher.name

    def jobs(self) -> list[Job]:
        return [Job(self._launcher, task) for task in self._tasks]

    def statuses(self, *, most_reasons: int | None = None) -> list[Status]:
        """The latest known. A failure's full reason costs a request; past `most_reasons`, it is a general one."""
        self._launcher.poll()
        return self._launcher.statuses(self._tasks, most_reasons=most_reasons)

    def follow(self, timeout: float | None = None) -> Iterator[list[Status]]:
        """Waits, and after each poll yields the statuses of the tasks that had not ended before it."""
        return self._launcher.follow(self._tasks, timeout)

    def wait(self, timeout: float | None = None) -> list[Status]:
        """The final statuses. Raises TimeoutError after `timeout` seconds, and the tasks go on.

        Raises StoreError if tasks have overwritten each other's outputs.
        """
        for _ in self.follow(timeout):
            pass
        self._launcher.leave()
        if clash := clash_among(self._launcher.tracker, self._tasks):
            raise StoreError(clash)
        return self._launcher.statuses(self._tasks)

    def cancel(self) -> list[str]:
        """Returns the names of the tasks that this stopped."""
        stopped = self._launcher.cancel(self._tasks)
        self._launcher.leave()
        return stopped

    def retry(self, *, pack: int | None = None, **changes: Any) -> None:
        """Submit again what failed, was cancelled or has changed. `changes` are fields for the first two kinds."""
        self._launcher.retry(self._tasks, changes, pack)

    def why(self) -> list[dict[str, Any]]:
        """What `shim why --json` prints: each troubled task's status, with an explanation under "why"."""
        with self._launcher.lock:
            groups = explain(self._launcher.tracker, self._tasks)
            return [status.as_dict() | {"why": "\n".join(lines)} for alike, lines in groups for status in alike]

    def fetch(self, directory: str | os.PathLike[str] | None = None) -> list[Path]:
        """Download and verify the outputs of the tasks that have ended. Of several, each gets a subdirectory."""
        tracker, statuses = self._launcher.tracker, self.statuses(most_reasons=0)
        if not (ended := [status.task for status in statuses if status.state.is_final]):
            raise InvalidInputError(f"Nothing of {_address(self)} has ended yet. Use `shim wait {self.name}` first.")
        home = Path(directory or self.name)
        is_flat = len(self._tasks) == 1 and (directory or len(tracker.run_index.current) == 1)
        files = fetch(tracker, {task: home if is_flat else home / task for task in ended})
        if failed := [status.task for status in statuses if status.state in (State.FAILED, State.CANCELLED)]:
            log.warning(f"The files of tasks that did not succeed may be partial: {some_of(failed)}")
        if len(ended) < len(statuses):
            log.warning(f"{len(statuses) - len(ended)} of the tasks have not ended, and were left out.")
        log.info(f"Fetched and verified {len(files)} {'file' if len(files) == 1 else 'files'} in {home}.")
        return files

    def stats(self, form: Literal["text", "csv", "json", "html"] = "text") -> str:
        """What `shim stats` gives in that form."""
        return Statistics(self).render(form)


class Statistics:
    """Read once, to be shown in any number of forms."""

    def __init__(self, run: Run) -> None:
        launcher, self._run = run._launcher, run
        attempts = read_attempts(launcher.tracker.store, launcher.tracker.run_index, run._tasks)
        self._summary = Summary(_address(run), attempts, open_tasks=len(run._tasks) - len(launcher.ended(run._tasks)))
        self.is_empty = not attempts
        self.nothing_yet = (
            f"No attempt of {_address(run)} has ended yet. Next: `shim wait {shlex.quote(_address(run))}`"
        )

    def render(self, form: str, most_rows: int | None = None) -> str:
        if form == "csv":
            return export.as_csv(self._summary)
        if form == "json":
            return export.as_json(self._summary, self._run.statuses())
        if form not in ("text", "html"):
            raise InvalidInputError(f"{form!r} is no form of statistics. Choose text, csv, json or html.")
        if self.is_empty:
            raise InvalidInputError(self.nothing_yet)
        if form == "text":
            return export.as_text(self._summary, most_rows)
        from shim.reports.stats.report import as_html  # Jinja is slow to load

        return as_html(self._summary)


def activities(run: Run, statuses: Sequence[Status]) -> dict[str, str]:
    return activity.activities(run._launcher.tracker, statuses)


def explain_idle(run: Run, task: str) -> str:
    return run._launcher.tracker.explain_idle(task)


def _address(run: Run) -> str:
    is_whole = len(run._tasks) == len(run._launcher.tracker.run_index.current)
    return run.name if is_whole else f"{run.name}/{run._tasks[0]}"
