"""`shim clean`"""

import time

import click

from shim.cli import common
from shim.errors import InvalidInputError


@click.command("clean")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--older-than", metavar="AGE", help="Every finished run in which nothing has happened for this long.")
@click.option("--keep-logs", is_flag=True, help="Delete only the outputs. Logs, markers and records stay.")
@click.option("--dry-run", is_flag=True, help="Print what would be deleted.")
@common.profile_option
def command(runs: tuple[str, ...], older_than: str | None, keep_logs: bool, dry_run: bool, profile: str | None) -> None:
    """Delete what the shim stored for finished runs. Your inputs, and outputs sent elsewhere, are left alone."""
    from shim.logs import log
    from shim.run.clean import carry_out, plan_sweep
    from shim.run.ledger import read_ledgers
    from shim.run.run import Run
    from shim.run.services import Services
    from shim.task.units import format_size

    if not runs and not older_than:
        raise InvalidInputError("Say what to clean: name a run, or give --older-than 30d.")
    if any("/" in name.rstrip("/") for name in runs):
        raise InvalidInputError("A run is cleaned whole. Leave out the task's name.")
    cutoff = time.time() - _seconds(older_than)
    with Services(common.settings_from(profile=profile)) as services:
        ledgers = {ledger.run.name: ledger for ledger in read_ledgers(services.store, services.settings.required_root)}
        recent = {name for name, ledger in ledgers.items() if older_than and ledger.last_change > cutoff}
        chosen = [name for name in [run.rstrip("/") for run in runs] or ledgers if name not in recent]
        if not chosen:
            log.info(f"Nothing to clean: no run has been left alone for {older_than}.")
        sweeps = []
        for name in chosen:
            run = Run(services, name)
            run.look()
            run.tracker.select(None)
            others = [ledger for other, ledger in ledgers.items() if other != name]
            try:
                sweeps.append(plan_sweep(run.tracker, others, keep_logs=keep_logs))
            except InvalidInputError as error:
                if runs:
                    raise
                log.info(f"Skipped. {error}")
                continue
            if not keep_logs:
                del ledgers[name]
        if not dry_run:
            carry_out(services, sweeps)
    for sweep in sweeps:
        if dry_run:
            click.echo("".join(f"{found.url}\n" for found in sweep.doomed), nl=False)
        size = format_size(sum(found.size for found in sweep.doomed))
        uploads = f", and {len(sweep.uploads)} unfinished uploads" if sweep.uploads else ""
        foreign = f" Left {sweep.foreign} objects that the shim did not store." if sweep.foreign else ""
        verb = "would delete" if dry_run else "deleted"
        log.info(f"{sweep.ledger.run.name}: {verb} {len(sweep.doomed)} objects ({size}){uploads}.{foreign}")


def _seconds(age: str | None) -> int:
    from shim.task.units import parse_duration

    try:
        return parse_duration(age) if age else 0
    except ValueError as error:
        raise InvalidInputError(f"--older-than: {error}") from None
