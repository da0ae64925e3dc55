"""`shim stats`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from shim.cli import common
from shim.errors import InvalidInputError

if TYPE_CHECKING:
    from shim.run.stats.summary import Summary

MOST_ROWS = 20


@click.command("stats")
@common.address_argument
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, a row for each attempt.")
@common.json_option
@click.option(
    "--html", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Write a report with plots."
)
@click.option("--all", "show_all", is_flag=True, help=f"Print every row of the tables, even past {MOST_ROWS}.")
@common.profile_option
def command(address: str, as_csv: bool, as_json: bool, html: Path | None, show_all: bool, profile: str | None) -> None:
    """Report a run's times and resource use, and what to ask for next time."""
    from shim.cli import wording
    from shim.logs import log
    from shim.run.stats import export
    from shim.run.stats.attempts import read_attempts
    from shim.run.stats.summary import Summary

    if as_csv and as_json:
        raise InvalidInputError("--csv and --json both print to stdout. Give one of them.")
    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        attempts = read_attempts(run.tracker.store, run.tracker.ledger, tasks)
        summary = Summary(address, attempts, open_tasks=len(tasks) - len(run.ended(tasks)))
        statuses = run.statuses(tasks) if as_json else []
    nothing_yet = f"No attempt of {address} has ended yet. Next: {wording.typed('wait', address)}"
    if html:
        if not attempts:
            raise InvalidInputError(nothing_yet)
        _write_report(summary, html)
        log.info(f"Wrote {html}.")
    if as_json:
        click.echo(export.as_json(summary, statuses), nl=False)
    elif as_csv:
        click.echo(export.as_csv(summary), nl=False)
    elif attempts:
        click.echo(_text(summary, most_rows=None if show_all else MOST_ROWS))
    else:
        log.info(nothing_yet)


def _write_report(summary: "Summary", path: Path) -> None:
    from shim.run.stats.report import as_html

    try:
        path.write_text(as_html(summary), encoding="utf-8")
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _text(summary: "Summary", most_rows: int | None) -> str:
    from shim.cli import wording
    from shim.run.stats import tables

    details = tables.attempts(summary.attempts) if summary.task_count == 1 else tables.hosts(summary.hosts)
    parts = []
    for header, rows in (tables.steps(summary.steps), details):
        if shown := rows[:most_rows]:
            more = f"\n... and {len(rows) - len(shown)} more; --all shows them" if len(shown) < len(rows) else ""
            parts.append(wording.table(header, shown) + more)
    return "\n\n".join([*parts, "\n".join(tables.totals(summary))])
