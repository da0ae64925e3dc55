"""Submitting as the commands do: under a name that the same command finds again, and with a word on what was done."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from shim.api.reading import TaskList
from shim.api.run import Run
from shim.inputs.resolve import Request
from shim.launcher import Launcher
from shim.logs import log
from shim.services import Services
from shim.settings import load_settings
from shim.submit.naming import checked_name, claimed_name


@contextmanager
def launched(tasks: TaskList, name: str | None, pack: int, **settings: Any) -> Iterator[Run]:
    """If the block is left by an exception, a run that has no name keeps the one that it was given."""
    rows, chosen = tasks.rows, tasks.run_name if name is None else checked_name(name)
    with Services(load_settings(**settings)) as services:
        _ = services.backend  # starts loading the bindings while boto3 loads
        with nullcontext(chosen) if chosen else claimed_name(services, rows.tasks[0]) as name:
            launcher = Launcher(services, name)
            try:
                count = launcher.submit(Request(rows.tasks, pack, rows.lines, rows.problems))
            except KeyboardInterrupt:
                log.info("Interrupted while submitting. The same command again takes up where this left off.")
                raise
            if count:
                log.info(f"Submitted {count} {'task' if count == 1 else 'tasks'} as {name}.", run=name)
            yield Run(launcher, [task.name or "" for task in rows.tasks])
