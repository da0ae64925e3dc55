"""From a task's fields to a finished run: what `shim run` and `shim docker run` share."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from shim.errors import InvalidInputError, refuse_all
from shim.logs import log
from shim.run.naming import claimed_name, table_run_name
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
    columns: Sequence[str] = ()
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
            with nullcontext(name) if name else claimed_name(services, rows.tasks[0]) as name:
                return self._run(services, name, rows)

    def _rows(self, services: Services) -> Rows:
        fields = self.fields
        if is_nextflow_task(fields):
            from shim.engines.nextflow.wrapper import adapt

            fields = adapt(fields, lambda: services.store.s3)
        if "command" not in fields:
            raise InvalidInputError("No command is given. Put it after --, or in a task file.")
        if self.table:
            return expand(fields, self.table, self.only, self.columns)
        return Rows([Task(**{"name": DEFAULT_TASK, **fields})])

    def _chosen_name(self) -> str | None:
        if self.name is None:
            return table_run_name(self.table, self.task_file, self.fields.get("command")) if self.table else None
        try:
            return names.run_name(self.name)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None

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


def is_nextflow_task(fields: Mapping[str, Any]) -> bool:
    if "command" not in fields:
        return "workdir" in fields
    return bool(re.search(r"/fusion/s3/.+/\.command\.run", str(fields["command"])))
