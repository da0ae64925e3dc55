"""From a task's fields to a finished run: what `shim run` and `shim docker run` share."""

import hashlib
import json
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from filelock import FileLock, Timeout

from shim.errors import InvalidInputError, refuse_all
from shim.logs import log
from shim.run.services import Services
from shim.settings import Settings
from shim.task import Task, names
from shim.task.tables import Rows, expand

DEFAULT_TASK = "task"


@dataclass(frozen=True)
class Launch:
    fields: Mapping[str, Any]
    settings: Settings
    name: str | None = None
    task_file: Path | None = None
    table: Path | None = None
    only: Sequence[str] = ()
    pack: int = 1
    detach: bool = False
    dry_run: bool = False
    as_json: bool = False

    def go(self) -> int:
        with Services(self.settings) as services:
            rows = self._rows(services)
            name = self._chosen_name()
            if self.dry_run:
                return self._describe(name or "dry-run", rows)
            _ = services.backend  # starts loading the bindings while boto3 loads
            with nullcontext(name) if name else _claimed_name(services, rows.tasks[0]) as name:
                return self._run(services, name, rows)

    def _rows(self, services: Services) -> Rows:
        fields = self.fields
        if _is_nextflow_task(fields):
            from shim.engines.nextflow.wrapper import adapt

            fields = adapt(fields, lambda: services.store.s3)
        if "command" not in fields:
            raise InvalidInputError("No command is given. Put it after --, or in a task file.")
        if self.table:
            return expand(fields, self.table, self.only)
        return Rows([Task(**{"name": DEFAULT_TASK, **fields})])

    def _chosen_name(self) -> str | None:
        """A table's run is named after its files, so that the same command finds it again."""
        if self.name is not None or not self.table:
            try:
                return None if self.name is None else names.run_name(self.name)
            except ValueError as error:
                raise InvalidInputError(str(error)) from None
        what = self.task_file.resolve() if self.task_file else self.fields["command"]
        stems = "-".join(path.stem for path in (self.task_file, self.table) if path)
        slug = re.sub(r"[^A-Za-z0-9]+", "-", stems).strip("-")[:60] or "each"
        return f"{slug}-{_digest(str(what), str(self.table.resolve()))[:6]}"

    def _describe(self, name: str, rows: Rows) -> int:
        from shim.run.dry_run import descriptions

        refuse_all(rows.problems)
        for description in list(descriptions(name, rows.tasks, self.pack, self.settings)):
            click.echo(json.dumps({"run": name, "description": description}) if self.as_json else description)
        return 0

    def _run(self, services: Services, name: str, rows: Rows) -> int:
        from shim.cli.outcome import report_detached, wait_and_report
        from shim.run.run import Run
        from shim.run.staging import Request

        run, tasks = Run(services, name), [task.name or "" for task in rows.tasks]
        try:
            count = run.submit(Request(rows.tasks, self.pack, rows.lines, rows.problems))
        except KeyboardInterrupt:
            log.info("Interrupted while submitting. The same command again takes up where this left off.")
            raise
        if count:
            log.info(f"Submitted {count} {'task' if count == 1 else 'tasks'} as {name}.", run=name)
        if self.detach:
            return report_detached(run, tasks, as_json=self.as_json)
        status = wait_and_report(run, tasks, as_json=self.as_json, as_many=bool(self.table))
        if len(run.ended(tasks)) < len(tasks):
            sys.exit(status)  # detached by Ctrl-C: an unnamed run keeps its claim
        return status


def _is_nextflow_task(fields: Mapping[str, Any]) -> bool:
    if "command" not in fields:
        return "workdir" in fields
    return bool(re.search(r"/fusion/s3/.+/\.command\.run", str(fields["command"])))


def _digest(*words: str) -> str:
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()


@contextmanager
def _claimed_name(services: Services, task: Task) -> Iterator[str]:
    """A new name; or, if a launcher of this very task died before it was done, the name that it was using."""
    fresh = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    claim = (
        services.state.subdirectory("unnamed") / _digest(services.settings.required_root, task.model_dump_json())[:24]
    )
    lock = FileLock(f"{claim}.lock")
    with suppress(Timeout):
        lock.acquire(blocking=False)
    if not lock.is_locked:  # its launcher is alive, so this is a second run on purpose
        yield fresh
        return
    try:
        if not claim.exists():
            services.state.write(claim, fresh.encode())
        yield claim.read_text()
        claim.unlink()
    finally:
        lock.release()
