"""The commands that take a run's results out of the store."""

from pathlib import Path
from typing import Any

import click

from shim import api
from shim.cli import common, completion


@common.run_command
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), required=False)
@click.option("--include", multiple=True, metavar="GLOB", help="Only the outputs that match, like '*.bam'.")
@click.option("--checkpoint", is_flag=True, help="Take the latest checkpoints instead, even of tasks that are running.")
@click.option("--force", is_flag=True, help="Overwrite files that the shim did not put there, or that were edited.")
@common.json_option
def fetch(run: "api.Run", directory: Path | None, checkpoint: bool, as_json: bool, **how: Any) -> int:
    """Download outputs and verify them. DIRECTORY is by default named after the run.

    When several tasks are selected, each gets a subdirectory. The exit status is 0 only if all have succeeded,
    and their files are whole.
    """
    taken = [status for status in run.statuses(most_reasons=0) if status.state.is_final or checkpoint]
    files = run.fetch_checkpoints(directory, **how) if checkpoint else run.fetch(directory, **how)
    if as_json:
        common.print_statuses(taken)
    return int(bool(files.left_out or files.partial))


@common.run_command
@click.argument("file")
def collect(run: "api.Run", file: str) -> int:
    """Join the tasks' JSON or CSV outputs into one CSV table. Each task's cells stand beside the fields of its FILE.

    FILE can be a glob, of JSON, JSON lines, YAML, TOML, `key = value` lines or a table. Nested keys are joined by dots,
    and a heading that is taken gets `row.` or `out.` before it. Text that a spreadsheet would run gets an apostrophe.

    A task that did not succeed keeps its row, with no fields, and the exit status is then 1.
    """
    rows = run.collect(file)
    click.echo(api.csv_text(list(rows[0]), (row.values() for row in rows), has_numbers=True), nl=False)
    return int(bool(rows.gaps))


@click.command
@click.argument("runs", nargs=-1, metavar="[RUN]...", shell_complete=completion.runs)
@click.option("--older-than", metavar="AGE", help="Every finished run in which nothing has happened for this long.")
@click.option("--environments", is_flag=True, help="The environments and converted images that no run has.")
@click.option("--keep-logs", is_flag=True, help="Delete only the outputs. Logs, markers and records stay.")
@click.option("--dry-run", is_flag=True, help="Print what would be deleted.")
@common.profile_option
def clean(runs: tuple[str, ...], dry_run: bool, profile: str | None, **which: Any) -> None:
    """Delete finished runs from the store. Your inputs, and outputs sent elsewhere, are left alone."""
    with common.executor(profile=profile) as pool:
        doomed = pool.clean(*runs, dry_run=dry_run, **which)
    if dry_run:
        click.echo("".join(f"{url}\n" for url in doomed), nl=False)
