"""The handle of a run's tasks, with a method for each command that takes `RUN[/TASK]`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shim.api.job import Job
from shim.api.reading import PathName
from shim.errors import InvalidInputError, SchedulerError, StoreError, counted, refuse_all, some_of
from shim.formats import CLEANED, State, Status
from shim.launcher import Launcher, Services, Tracker
from shim.launcher.leftovers import clash_among
from shim.launcher.turns import Retry, stored_task
from shim.launcher.wants import lacking_secrets
from shim.logs import log
from shim.plan import IMAGE
from shim.reports import show, why
from shim.reports.oversized import oversized
from shim.results import logs
from shim.results.collect import Collected, collect
from shim.results.fetch import Fetching, Globs, fetch
from shim.settings import load_settings
from shim.supervisor import orders
from shim.task import ImageKind

if TYPE_CHECKING:
    from shim.reports.stats.statistics import Statistics


class FetchedFiles(list[Path]):
    left_out: Sequence[str] = ()  # the tasks that had nothing to give
    partial: Sequence[str] = ()  # those that did not succeed, or whose outputs were cleaned


class Run:
    """Made by `Executor.run` and `Executor.open`. It stands for the tasks that were selected."""

    def __init__(self, launcher: Launcher, tasks: Sequence[str], selection: str = "") -> None:
        self._launcher, self._tracker = launcher, launcher.tracker
        self._tasks = list(tasks)
        self._is_whole = len(self._tasks) == len(self._tracker.members.present())
        self._address = launcher.name if self._is_whole or not selection else f"{launcher.name}/{selection}"

    def __repr__(self) -> str:
        return f"<Run {self.name}, {len(self._tasks)} tasks>"

    @property
    def name(self) -> str:
        return self._launcher.name

    @property
    def needs_a_launcher(self) -> bool:
        """Whether some of the run's tasks have yet to be submitted."""
        return bool(self._tracker.waiting())

    @property
    def is_supervised(self) -> bool:
        return self._tracker.scheduler_view.is_supervised

    @property
    def supervisors_hold(self) -> str | None:
        """Why the run's supervisor is held, if it is."""
        return self._tracker.scheduler_view.supervisors_hold

    def jobs(self) -> list[Job]:
        return [Job(self._launcher, task) for task in self._tasks]

    def stale_elsewhere(self) -> list[Status]:
        """The statuses of the run's stale tasks that are not among these."""
        with self._launcher.lock:
            selected, tracker = set(self._tasks), self._tracker
            others = (name for name in tracker.members.present() if name not in selected)
            return tracker.statuses([name for name in others if tracker.assessment(name).state is State.STALE])

    def statuses(self, *, most_reasons: int | None = None) -> list[Status]:
        """The latest known. A failure's full reason costs a request; past `most_reasons`, it is a general one."""
        self._launcher.poll()
        return self._launcher.statuses(self._tasks, most_reasons=most_reasons)

    def activities(self, statuses: Sequence[Status]) -> dict[str, str]:
        """By name, what up to 12 of these that are running are busy with."""
        return why.activities(self._tracker, statuses)

    def awaited(self) -> list[Status]:
        """The statuses of those that are under way, and of the tasks under way that the others wait for."""
        with self._launcher.lock:
            return self._tracker.statuses(self._tracker.awaited_by(self._tasks), most_reasons=0)

    def why_queued(self, task: str) -> str:
        """Why the job of that task has not started. It asks the pool."""
        return self._tracker.explain_idle(task)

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
        if clash := clash_among(self._tracker, self._tasks):
            raise StoreError(clash)
        return self._launcher.statuses(self._tasks)

    def cancel(self) -> list[str]:
        """Returns the names of the tasks that this stopped."""
        services = self._tracker.services
        if self._is_whole:
            orders.dismiss(services, self._tracker.keys, services.backend_of(self._tracker.run_index.manner))
        stopped = self._launcher.cancel(None if self._is_whole else self._tasks)
        self._launcher.leave()
        return stopped

    def retry(self, *, pack: int | None = None, force: bool = False, **changes: Any) -> None:
        """Finish what was submitted: run what failed, was cancelled or is stale; with `force`, what is done too.

        `changes` are fields for the tasks that failed, were cancelled or are forced.
        """
        self._launcher.retry(self._tasks, Retry(changes, pack, force))

    def detach(self) -> None:
        """Before you stop waiting. With no supervisor, the tasks that only wait for their size are submitted now."""
        self._launcher.release_the_unsized()

    def supervise(self, *, notify: str | None = None) -> None:
        """Leave the whole run to a launcher that is a job of the schedd. Raises SchedulerError if the site refuses."""
        tracker, address, secrets = self._tracker, orders.checked_address(notify), self._launcher.secrets
        examples = {each.want.step: each for each in tracker.waiting()}.values()
        wants = {each.want.name: each.want for each in examples}
        refuse_all(lacking_secrets(tracker, [stored_task(each, secrets) for each in examples], wants))
        for image, digest in {(each.want.task.container, each.want.contents.get(IMAGE)) for each in tracker.waiting()}:
            if image and digest and image.kind is ImageKind.LOCAL:
                tracker.services.images.files.copy_for(tracker.keys.id, Path(image.location), digest)
        try:
            services = tracker.services.filled_in(tracker.run_index.manner.settings)
            path = orders.start(services, tracker.keys, notify=address, secrets=secrets)
        except SchedulerError as error:
            raise SchedulerError(
                f"No supervisor is at work, since {str(error).rstrip('.')}. The jobs that are queued will run, and "
                f"`shim wait {self.name}`, from any machine, carries the run on."
            ) from None
        log.info(f"A supervisor carries {self.name} on, so you can log out. Its log is {path}.")

    def show(self) -> list[dict[str, Any]]:
        """What `shim show --json` prints: each task's status, with what was run, on what, and what came of it."""
        with self._launcher.lock:
            return show.facts_of(self._tracker, self._tasks)

    def describe(self, most_tasks: int | None = None) -> str:
        """What `shim show` prints."""
        with self._launcher.lock:
            return show.in_words(self._tracker, self._tasks, most_tasks)

    def collect(self, file: str) -> Collected:
        """The rows of `shim collect`. A task that did not succeed, or lacks the file, has empty fields.

        The list's `gaps` says why, by task.
        """
        self._launcher.poll()
        with self._launcher.lock:
            return collect(self._tracker, self._tasks, file.removeprefix("./"))

    def logs(self, streams: Sequence[str] = ("out", "err")) -> Iterator[tuple[str, Iterator[tuple[str, bytes]]]]:
        """Each task's name, with what its `Job.logs` gives."""
        return logs.of_many(self._tracker, self._tasks, streams)

    def why(self) -> list[dict[str, Any]]:
        """What `shim why --json` prints: each troubled task's status, with an explanation under "why"."""
        with self._launcher.lock:
            groups = why.explain(self._tracker, self._tasks)
            return [status.as_dict() | {"why": "\n".join(lines)} for alike, lines in groups for status in alike]

    def fetch(self, directory: PathName | None = None, *, include: Globs = (), force: bool = False) -> FetchedFiles:
        """Download and verify the outputs of the tasks that have ended. Of several, each gets a subdirectory.

        Only with `force` does it overwrite a file that it did not put there. The list's `left_out` names the tasks
        that gave no files, for being blocked, stale or still under way, and its `partial` those that may not have
        given all.
        """
        statuses, home = self.statuses(most_reasons=0), Path(directory or self.name)
        if not any(status.state.is_final for status in statuses):
            checkpoint = ", or take a checkpoint with --checkpoint" if any(s.checkpoint_saved for s in statuses) else ""
            remedy = f"Use `shim wait {self.name}` first{checkpoint}."
            raise InvalidInputError(f"Nothing of {self._address} has ended yet. {remedy}")
        tried = {status.task: status for status in statuses if self._tracker.members[status.task].attempt}
        ended = {task: s for task, s in tried.items() if s.state.is_final and s.state is not State.STALE}
        is_flat = len(self._tasks) == 1 and (directory or self._is_whole)
        folders = {task: "" if is_flat else task for task in ended}
        left = {name for name, member in self._tracker.members.items() if member.has_left}
        swept = left | folders.keys() if self._is_whole else left
        files, spoiling = fetch(self._tracker, Fetching(home, include, force), folders, swept)
        if failed := [task for task, s in ended.items() if s.state is not State.SUCCEEDED and task not in spoiling]:
            log.warning(f"The files of tasks that did not succeed may be partial: {some_of(failed)}")
        left_out = [status for status in statuses if status.task not in ended]
        for state in dict.fromkeys(status.state for status in left_out):
            names = some_of([status.task for status in left_out if status.state is state])
            log.warning(f"Left out, for being {state}: {names}. Any files of theirs in {home} are out of date.")
        log.info(f"Fetched and verified {counted(len(files), 'file')} in {home}.")
        fetched = FetchedFiles(files)
        fetched.left_out = [*spoiling, *(status.task for status in left_out)]
        fetched.partial = [*failed, *(task for task, status in ended.items() if status.reason == CLEANED)]
        return fetched

    def fetch_checkpoints(self, directory: PathName | None = None, **how: Any) -> FetchedFiles:
        """Like `fetch`, for the latest checkpoints, even of tasks that are running."""
        jobs, home, files = self.jobs(), Path(directory or self.name), FetchedFiles()
        for job in jobs:
            files += job.fetch_checkpoint(home / job.name if jobs[1:] else home, **how)
        if not files:
            remedy = "A task needs --checkpoint, and drops its own when it succeeds."
            raise InvalidInputError(f"No checkpoint of {self.name} is stored. {remedy}")
        log.info(f"Fetched and verified {counted(len(files), 'file')} in {home}.")
        return files

    def oversized(self) -> list[str]:
        """A sentence for each request that was far larger than what its tasks used."""
        with self._launcher.lock:
            return list(oversized(self._tracker, self._tasks))

    def statistics(self) -> "Statistics":
        """Read once, for its `render(form)` to show in any number of forms."""
        from shim.reports.stats.statistics import Statistics  # a program may have a `statistics` of its own

        return Statistics(self._tracker, self._tasks, self._address)

    def stats(self, form: Literal["text", "csv", "json", "html"] = "text") -> str:
        """What `shim stats` gives in that form."""
        return self.statistics().render(form)


def supervise_engine(name: str, command: Sequence[str], notify: str | None, **settings: Any) -> None:
    """Hand a command of the shim's, which submits to the run `name`, to the schedd."""
    with Services(load_settings(**settings)) as services:
        keys, address = Tracker(services, name).keys, orders.checked_address(notify)
        try:
            path = orders.start(services, keys, *command, notify=address, secrets={})
        except SchedulerError as error:
            raise SchedulerError(f"Nothing can be left to run here: {error}. Leave out --supervise.") from None
    log.info(f"It goes on as a job of the schedd, and prints to {path}. `shim cancel {name}` stops it.")
