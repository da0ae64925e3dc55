"""The facade: all that the commands and the engines' adapters may use.

Only the names in `shim.__all__` are promised to other programs. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shim import sandbox
    from shim.api.executor import Executor
    from shim.api.functions import FunctionExecutor
    from shim.api.job import Job, Result, TaskFailedError, as_completed
    from shim.api.reading import docker_line, docker_task, read_fields, read_tasks, task_list
    from shim.api.run import Run, supervise_engine
    from shim.api.setup import StoreAccess, configure, doctor, sdk_variables, store_access, write_settings
    from shim.api.software import Builder, Built, linux_subdir
    from shim.errors import NOT_THE_COMMAND, InvalidInputError, SchedulerError, ShimError, StoreError, some_of
    from shim.formats import CLEANED, SIZING, Cause, State, Status
    from shim.functions.modules import needs_of, places_of
    from shim.launcher.naming import fresh_name
    from shim.launcher.signals import handling_signals
    from shim.logs import holds_a_secret, is_logging_json, log, printable
    from shim.readers.docker_flags import split_line
    from shim.readers.local_files import left_out_of
    from shim.readers.templates import TaskList
    from shim.reports import wording
    from shim.reports.origin import origin_in_words
    from shim.reports.text import csv_text, table
    from shim.reports.why import SCREENFUL
    from shim.store import UnreachableError
    from shim.supervisor.orders import checked_address
    from shim.task import CALLERS, Input, Mount, Output, Task, format_duration, parse_size

# The lightest come first, since each is imported in the search for a later one's names.
_MODULES = (
    *("errors", "logs", "formats", "task", "reports.text", "readers.docker_flags", "api.reading", "api.setup"),
    *("api.job", "api.run", "api.executor", "api.functions", "launcher.naming", "launcher.signals"),
    *("supervisor.orders", "reports.why", "reports.origin"),
    *("store", "api.software", "functions.modules", "readers.local_files"),
)
_WHOLE_MODULES = {"sandbox": "shim.sandbox", "wording": "shim.reports.wording"}


def __getattr__(name: str) -> Any:
    if name in _WHOLE_MODULES:
        return import_module(_WHOLE_MODULES[name])
    for module in (import_module(f"shim.{each}") for each in _MODULES if not name.startswith("_")):
        if hasattr(module, name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'shim.api' has no attribute {name!r}")
