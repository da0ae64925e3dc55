"""`shim clean`"""

import click

from shim.cli import common


@click.command("clean")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--older-than", metavar="AGE", help="Every finished run in which nothing has happened for this long.")
@click.option("--keep-logs", is_flag=True, help="Delete only the outputs. Logs, markers and records stay.")
@click.option("--dry-run", is_flag=True, help="Print what would be deleted.")
@common.profile_option
def command(runs: tuple[str, ...], older_than: str | None, keep_logs: bool, dry_run: bool, profile: str | None) -> None:
    """Delete what the shim stored for finished runs. Your inputs, and outputs sent elsewhere, are left alone."""
    with common.executor(profile=profile) as pool:
        doomed = pool.clean(*runs, older_than=older_than, keep_logs=keep_logs, dry_run=dry_run)
    if dry_run:
        click.echo("".join(f"{url}\n" for url in doomed), nl=False)
