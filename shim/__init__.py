"""Run containerized tasks on a restricted HTCondor pool, with their data in S3 or MinIO.

    with shim.Executor() as pool:
        job = pool.submit(shim.Task(image="alpine:3", command=["sh", "-c", "date >d"], outputs=["d"]))
        print(job.result().outputs["d"])

The names here are the whole public API. They are imported on first use, which keeps `shim --help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shim.errors import InvalidInputError, SchedulerError, ShimError, StoreError
    from shim.run.executor import Executor
    from shim.run.job import Job, Result, TaskFailedError, as_completed
    from shim.run.status import Status
    from shim.task import Input, Mount, Output, Task
    from shim.workdir.states import Cause, State

__all__ = [
    "Cause",
    "Executor",
    "Input",
    "InvalidInputError",
    "Job",
    "Mount",
    "Output",
    "Result",
    "SchedulerError",
    "ShimError",
    "State",
    "Status",
    "StoreError",
    "Task",
    "TaskFailedError",
    "as_completed",
]

_LIGHTEST_FIRST = ("errors", "workdir.states", "task", "run.status", "run.job", "run.executor")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _LIGHTEST_FIRST:
            if found := getattr(import_module(f"shim.{module}"), name, None):
                return found
    raise AttributeError(f"module 'shim' has no attribute {name!r}")
