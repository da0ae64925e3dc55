"""A run's statistics, read once and shown in any form. For other programs they are in seconds and bytes."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from heapq import nlargest
from typing import Any

from shim.errors import InvalidInputError
from shim.formats import Status
from shim.launcher import Tracker
from shim.reports.account import Account, account_of
from shim.reports.stats import plots, recipe, tables
from shim.reports.stats.attempts import PHASES, Outcome, every_attempt, read_attempts
from shim.reports.stats.recipe import Recipe
from shim.reports.stats.summary import Summary
from shim.reports.text import csv_text, table

COLUMNS = (
    *("task", "step", "attempt", "outcome", "cause", "exit_code", "host", "submitted", "started", "ended"),
    *(f"{phase}_seconds" for phase in PHASES),
    *("peak_memory_bytes", "asked_memory_bytes", "suggested_memory_bytes"),
    *("disk_bytes", "asked_disk_bytes", "suggested_disk_bytes", "core_hours"),
    *("cpu_seconds", "reserved_cpu_seconds", "memory_byte_seconds", "reserved_memory_byte_seconds"),
    *("slot_memory_bytes", "slot_disk_bytes"),
)
MOST_ROWS = 200
SLOWEST = 10


class Statistics:
    def __init__(self, tracker: Tracker, tasks: Sequence[str], address: str) -> None:
        self._tracker, self._tasks = tracker, tasks
        attempts = read_attempts(tracker, every_attempt(tracker, tasks))
        self._summary = Summary(address, attempts, open_tasks=sum(not tracker.has_ended(task) for task in tasks))
        self.is_empty = not attempts
        self.nothing_yet = f"No attempt of {address} has ended yet. Next: `shim wait {shlex.quote(address)}`"
        if not self._summary.open_tasks:
            self.nothing_yet = f"{address} ran no job. Its results came from the cache, or its tasks never started."

    def render(self, form: str, most_rows: int | None = None) -> str:
        if form == "csv":
            return as_csv(self._summary)
        if form == "json":
            return as_json(self._summary, self._tracker.statuses(self._tasks))
        if form not in ("text", "html"):
            raise InvalidInputError(f"{form!r} is no form of statistics. Choose text, csv, json or html.")
        if self.is_empty:
            raise InvalidInputError(self.nothing_yet)
        if form == "text":
            return as_text(self._summary, most_rows)
        summary, recipe = self._summary, Recipe(self._tracker, self._tasks)
        return as_html(summary, recipe, account_of(self._tracker, self._tracker.statuses(self._tasks, most_reasons=0)))


def as_csv(summary: Summary) -> str:
    """A row for each attempt."""
    return csv_text(COLUMNS, (row.values() for row in _rows(summary)))


def as_json(summary: Summary, statuses: Sequence[Status]) -> str:
    """A line for each task: its status, and its attempts."""
    by_task = defaultdict(list)
    for row in _rows(summary):
        by_task[row.pop("task")].append(row)
    return "".join(json.dumps(each.as_dict() | {"attempts": by_task[each.task]}) + "\n" for each in statuses)


def _rows(summary: Summary) -> Iterator[dict[str, Any]]:
    step_of = {attempt: step for step in summary.steps for attempt in step.attempts}
    for attempt in summary.attempts:
        step, timing, held = step_of[attempt], attempt.timing, attempt.memory_byte_seconds
        values = (
            *(attempt.task, step.name, attempt.number, attempt.outcome, attempt.cause, attempt.exit_code, attempt.host),
            *(_moment(attempt.submitted), _moment(timing.started) if timing else None, _moment(attempt.ended)),
            *(round(timing.phases[phase], 3) if timing else None for phase in PHASES),
            *(attempt.peak_memory, attempt.memory_asked, step.suggested_memory),
            *(attempt.disk, attempt.request.disk, step.suggested_disk, round(attempt.core_hours, 6)),
            *(attempt.cpu_seconds, round(attempt.reserved_cpu_seconds, 3)),
            *(None if held is None else round(held), round(attempt.reserved_memory_byte_seconds)),
            *(attempt.slot_memory, attempt.slot_disk),
        )
        yield dict(zip(COLUMNS, values, strict=True))


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def as_text(summary: Summary, most_rows: int | None) -> str:
    details = tables.attempts(summary.attempts) if summary.task_count == 1 else tables.hosts(summary.hosts)
    parts = []
    for header, rows in (tables.step_times(summary.steps), tables.step_costs(summary.steps), details):
        if shown := rows[:most_rows]:
            more = f"\n... and {len(rows) - len(shown)} more; --all shows them" if len(shown) < len(rows) else ""
            parts.append(table(header, shown) + more)
    return "\n\n".join([*parts, "\n".join(tables.totals(summary))])


def as_html(summary: Summary, what: recipe.Recipe | None = None, account: Account | None = None) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # it is slow to load

    loader = PackageLoader(__package__, "")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.lstrip_blocks = True
    mishaps = [attempt for attempt in summary.attempts if attempt.outcome is not Outcome.SUCCEEDED]
    measured = (attempt for attempt in summary.attempts if attempt.timing)
    return templates.get_template("report.html.j2").render(
        summary=summary,
        submitted=datetime.fromtimestamp(min(attempt.submitted for attempt in summary.attempts), UTC),
        tables=tables,
        mishaps=mishaps,
        slowest=nlargest(SLOWEST, measured, key=lambda attempt: attempt.timing.busy if attempt.timing else 0),
        timeline=plots.Timeline(summary),
        concurrency=plots.Concurrency(summary),
        durations=plots.HostDurations(summary.hosts),
        plots=plots,
        recipe=recipe,
        what=what,
        account=account,
        MOST_ROWS=MOST_ROWS,
    )
