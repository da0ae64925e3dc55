"""The Python entry point, which reads like a `concurrent.futures.Executor`."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from shim.api.job import Job, as_completed
from shim.api.reading import PathName
from shim.api.run import Run
from shim.errors import InvalidInputError, SchedulerError, StoreError, counted, refuse_all
from shim.formats import Command
from shim.launcher import Launcher, Request, Services
from shim.launcher.batches import descriptions
from shim.launcher.decision import Decision
from shim.launcher.endings import stop_without_store
from shim.launcher.leftovers import clash_among
from shim.launcher.naming import DEFAULT_TASK, command_line, fresh_name, name_to_resume
from shim.launcher.submit import forecast
from shim.logs import log
from shim.plan.assessment import NEW
from shim.readers.templates import TaskList
from shim.reports.origin import origin_of
from shim.reports.runs import addresses, list_runs, recent_runs
from shim.results.clean import clean
from shim.results.clean_software import clean_software
from shim.settings import load_settings
from shim.software.packages.environments import list_problems
from shim.task import Task, check_together, parse_duration
from shim.task.names import checked_run_name

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_NOT_A_TASK = "An Executor runs commands, and was given a {}. Give it a shim.Task, or use a FunctionExecutor."


class Executor:
    """Submits tasks to one run. Keyword arguments are settings, and override the files and the environment.

    Under the name of an earlier run, a task that succeeded and has not changed is not run again.
    """

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        self.name = fresh_name() if name is None else name
        self._services = Services(load_settings(**settings))
        self._launchers: dict[str, Launcher] = {}
        self._submitted: list[Job] = []
        self._numbers = count(1)

    @property
    def s3(self) -> "S3Client":
        """A boto3 client for the store, set up as the shim's own is."""
        return self._services.store.s3

    def submit(self, task: Task, *, force: bool = False, relock: bool = False) -> Job:
        return self.map([task], force=force, relock=relock)[0]

    def map(self, tasks: Iterable[Task], *, pack: int = 1, force: bool = False, relock: bool = False) -> list[Job]:
        """Add many tasks to the run at the cost of one: all or, if any has a problem, none. A job runs `pack` in turn.

        A task with an input `step://NAME/PATH` waits for the task NAME, which is among these or already in the run.
        With `force`, they run although they are done, and may replace another project's results.
        With `relock`, their lists of packages are solved anew.
        """
        request = self._request(tasks, pack, force, self._numbers)
        return self._submit(replace(request, declares_members=False, relock=relock))[0]

    def run(self, tasks: Iterable[Task], *, pack: int = 1, force: bool = False, relock: bool = False) -> Run:
        """What `shim run` does, short of waiting. It is like `map`, but any other task leaves the run."""
        self._services.open_backend_early()
        jobs, decision = self._submit(replace(self._request(tasks, pack, force, self._numbers), relock=relock))
        if count := sum(not entry.source for _, entry in decision.now):
            more = f" {len(decision.later)} more will follow." if decision.later else ""
            log.info(f"Submitted {counted(count, 'task')} as {self.name}.{more}", run=self.name)
        return Run(self._launcher(self.name), [job.name for job in jobs])

    def _submit(self, request: Request) -> tuple[list[Job], Decision]:
        launcher = self._launcher(self.name)
        decision = launcher.submit(request)
        jobs = [Job(launcher, task.name or "") for task in request.tasks]
        self._submitted += jobs
        return jobs, decision

    @contextmanager
    def resuming(self, task: Task) -> Iterator[None]:
        """Take the name that a process used for this very task, if it was killed or interrupted in this block."""
        self._services.open_backend_early()
        with name_to_resume(self._services, task) as self.name:
            yield

    def dry_run(
        self,
        tasks: Iterable[Task],
        *,
        pack: int = 1,
        force: bool = False,
        relock: bool = False,
        ask_the_store: bool = False,
    ) -> list[str]:
        """The submit description of each batch that `map` would make. It asks no scheduler.

        With `ask_the_store`, it says what `run` would run again and why, and describes only that.
        """
        request, settings = replace(self._request(tasks, pack, force, count(1)), relock=relock), self._services.settings
        refuse_all(request.problems)
        refuse_all(list_problems(request.tasks))
        would_run = request.tasks
        try:
            tracker = self._launcher(self.name).tracker if ask_the_store and settings.root else None
            if tracker and (tracker.store.folders(tracker.keys.prefix) or any(task.cache for task in request.tasks)):
                decision = forecast(tracker, request)
                decision.announce()
                for conflict in decision.conflicts:
                    log.warning(conflict)
                needy = (*(asked for asked, entry in decision.now if not entry.source), *decision.later)
                would_run = [each.resolved.task for each in needy]
        except (StoreError, InvalidInputError) as error:
            (log.debug if isinstance(error, StoreError) else log.warning)(f"Cannot tell what would run again. {error}")
        return list(descriptions(checked_run_name(self.name), would_run, pack, settings, len(request.tasks)))

    def forecast(self, tasks: Iterable[Task]) -> dict[str, str]:
        """By name, the tasks that `map` would run, each with the reason. It reads the store and changes nothing."""
        request = replace(self._request(tasks, 1, False, count(1)), declares_members=False)
        decision = forecast(self._launcher(self.name).tracker, request)
        now = {entry.name: entry.reason or NEW for _, entry in decision.now if not entry.source}
        return now | {each.want.name: "a task that it reads must run first" for each in decision.later}

    def open(self, address: str) -> Run:
        """The tasks of `RUN`, of `RUN/STEP` or of `RUN/TASK`, whichever process submitted them."""
        name, _, task = address.partition("/")
        launcher = self._launcher(name)
        launcher.look()
        return Run(launcher, launcher.tracker.select(task.rstrip("/")), task.rstrip("/"))

    def attach(self, address: str) -> list[Job]:
        """The jobs of `open(address)`."""
        return self.open(address).jobs()

    def runs(self) -> list[dict[str, Any]]:
        """What `shim list --json` prints."""
        return list_runs(self._services)

    def recent(self) -> list[dict[str, Any]]:
        """What `shim status --json` prints with no run: one's runs that are under way, and the latest that ended."""
        return recent_runs(self._services)

    def show(self, file: PathName) -> dict[str, Any]:
        """What `shim show FILE --json` prints: the task that made a fetched file or an s3:// object."""
        return origin_of(self._services, os.fspath(file))

    def addresses(self, start: str = "") -> list[str]:
        """The runs whose names start so; or after `RUN/`, its steps and tasks. It asks no scheduler."""
        return addresses(self._services, start)

    def clean(
        self,
        *runs: str,
        older_than: str | None = None,
        environments: bool = False,
        keep_logs: bool = False,
        dry_run: bool = False,
    ) -> list[str]:
        """Delete what the shim stored for finished runs. Returns the addresses that it deleted, or would delete."""
        if not (runs or older_than or environments):
            raise InvalidInputError("Say what to clean: name a run, or give --older-than 30d or --environments.")
        names = list(dict.fromkeys(name.rstrip("/") for name in runs))
        if any("/" in name for name in names):
            raise InvalidInputError("A run is cleaned whole. Leave out the task's name.")
        try:
            since = time.time() - parse_duration(older_than) if older_than else None
        except ValueError as error:
            raise InvalidInputError(f"--older-than: {error}") from None
        sweeps = clean(self._services, names, since, keep_logs=keep_logs, dry_run=dry_run) if runs or since else []
        if since and not sweeps:
            log.info(f"Nothing to clean: no finished run has been left alone for {older_than}.")
        for sweep in sweeps:
            log.info(sweep.in_words("would delete" if dry_run else "deleted"))
            if not (dry_run or keep_logs):
                gone = self._launchers.pop(sweep.tracker.keys.name, None)
                self._submitted = [job for job in self._submitted if job._launcher is not gone]
        gone_runs = [] if keep_logs else [sweep.tracker.keys.name for sweep in sweeps]
        software = clean_software(self._services, gone_runs, dry_run=dry_run) if environments else []
        return [*(found.url for sweep in sweeps for found in sweep.doomed), *software]

    def poll(self) -> None:
        """Take one turn of waiting without blocking on any task: for callers that have a loop of their own.

        A turn writes the markers of dead jobs, renews keys, and submits what is due.
        """
        for launcher in list(self._launchers.values()):
            launcher.turn()

    def cancel(self, jobs: Iterable[Job] | str | None = None) -> None:
        """Cancel these jobs in one go, or those of an address; by default, all that this executor submitted."""
        if isinstance(jobs, str):
            self._cancel_address(jobs)
            return
        doomed = list(self._submitted if jobs is None else jobs)
        for launcher in {job._launcher for job in doomed}:
            launcher.cancel([job.name for job in doomed if job._launcher is launcher])

    def _cancel_address(self, address: str) -> None:
        try:
            run = self.open(address)
        except (StoreError, InvalidInputError) as error:
            with suppress(SchedulerError):
                if "/" not in address and stop_without_store(self._services, address):
                    log.warning(f"{error} Its jobs were stopped all the same, and their keys deleted.")
                    return
            raise
        stopped = len(run.cancel())
        selected = max(stopped, len(run.jobs()))
        ended = f"; {selected - stopped} had already ended" if stopped < selected else ""
        log.info(f"Cancelled {stopped} of {run.name}'s tasks{ended}.")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Without `wait`, the tasks go on, and `attach` finds them later. With it, this raises as `Run.wait` does."""
        try:
            if cancel_futures:
                self.cancel()
            if wait:
                for _ in as_completed(self._submitted):
                    pass
            for launcher in self._launchers.values():
                launcher.release_the_unsized()
                launcher.leave(wait=wait)
            own = self._launchers.get(self.name)
            if wait and own and (clash := clash_among(own.tracker, [job.name for job in self._submitted])):
                raise StoreError(clash)
        finally:
            self._services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.shutdown(wait=error is None)

    def _launcher(self, name: str) -> Launcher:
        return self._launchers.get(name) or self._launchers.setdefault(name, Launcher(self._services, name))

    def _request(self, tasks: Iterable[Task], pack: int, force: bool, numbers: Iterator[int]) -> Request:
        if callable(tasks):
            raise InvalidInputError(_NOT_A_TASK.format("function"))
        if pack < 1:
            raise InvalidInputError(f"pack is {pack}. It counts the tasks in a job, so give 1 or more.")
        given = tasks if isinstance(tasks, TaskList) else TaskList(tasks)
        if strays := [task for task in given if not isinstance(task, Task)]:
            raise InvalidInputError(_NOT_A_TASK.format(type(strays[0]).__name__))
        names = (DEFAULT_TASK if number == 1 else f"{DEFAULT_TASK}-{number}" for number in numbers)
        named = [task if task.name else task.model_copy(update={"name": next(names)}) for task in given]
        return Request(
            named,
            pack,
            unselected=given.unselected,
            declares_members=given.declares_members,
            forced={task.name or "" for task in named} if force else (),
            lines=given.lines,
            problems=given.problems or check_together(named),
            command=Command(command_line(given.words, self.name), given.files, given.headings),
        )
