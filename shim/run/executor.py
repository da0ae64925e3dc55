"""The Python entry point, which reads like a `concurrent.futures.Executor`."""

from collections.abc import Iterable
from itertools import count
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from shim.errors import InvalidInputError
from shim.run.job import Job, as_completed
from shim.run.naming import fresh_name
from shim.run.run import Run, split_address
from shim.run.services import Services
from shim.run.staging import Request
from shim.settings import load_settings
from shim.task import Task, check_together

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


_NOT_A_TASK = "An Executor runs commands, and was given a {}. Give it shim.Task(image=..., command=...)."


class Executor:
    """Submits tasks to one run. Keyword arguments are settings, and override the files and the environment.

    Under the name of an earlier run, a task that succeeded and has not changed is not run again.
    """

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        self.name = name or fresh_name()
        self._services = Services(load_settings(**settings))
        self._runs: dict[str, Run] = {}
        self._submitted: list[Job] = []
        self._numbers = count(1)

    @property
    def s3(self) -> "S3Client":
        """A boto3 client for the store, set up as the shim's own is."""
        return self._services.store.s3

    def submit(self, task: Task) -> Job:
        return self.map([task])[0]

    def map(self, tasks: Iterable[Task], *, pack: int = 1) -> list[Job]:
        """Submit many tasks at the cost of one: all or, if any has a problem, none. A job runs `pack` in turn."""
        if callable(tasks):
            raise InvalidInputError(_NOT_A_TASK.format("function"))
        if pack < 1:
            raise InvalidInputError(f"pack is {pack}. It counts the tasks in a job, so give 1 or more.")
        tasks = list(tasks)
        for stray in (task for task in tasks if not isinstance(task, Task)):
            raise InvalidInputError(_NOT_A_TASK.format(type(stray).__name__))
        named = [task if task.name else task.model_copy(update={"name": self._next_name()}) for task in tasks]
        run = self._run(self.name)
        run.submit(Request(named, pack, problems=check_together(named)))
        jobs = [Job(run, task.name or "") for task in named]
        self._submitted += jobs
        return jobs

    def attach(self, address: str) -> list[Job]:
        """The jobs of `RUN`, or the one of `RUN/TASK`, whichever process submitted them."""
        name, task = split_address(address)
        run = self._run(name)
        run.look()
        return [Job(run, each) for each in run.tracker.select(task)]

    def poll(self) -> None:
        """Do one step of waiting without blocking on any task: for callers that have a loop of their own."""
        for run in list(self._runs.values()):
            run.poll()

    def cancel(self, jobs: Iterable[Job] | None = None) -> None:
        """Cancel these jobs in one go; by default, all that this executor submitted."""
        doomed = list(self._submitted if jobs is None else jobs)
        for run in {job._run for job in doomed}:
            run.cancel([job.name for job in doomed if job._run is run])

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Without `wait`, the tasks go on, and `attach` finds them later."""
        try:
            if cancel_futures:
                self.cancel()
            if wait:
                for _ in as_completed(self._submitted):
                    pass
            for run in self._runs.values():
                run.leave(wait=wait)
        finally:
            self._services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.shutdown(wait=error is None)

    def _run(self, name: str) -> Run:
        return self._runs.get(name) or self._runs.setdefault(name, Run(self._services, name))

    def _next_name(self) -> str:
        number = next(self._numbers)
        return "task" if number == 1 else f"task-{number}"
