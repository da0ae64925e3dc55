"""`shim list`"""

import json
import time

import click

from shim.cli import common


@click.command("list")
@common.profile_option
@common.json_option
def command(profile: str | None, as_json: bool) -> None:
    """List the runs in the store, oldest first. It asks no scheduler: a task is `open` until its outcome is stored."""
    from collections import Counter

    from shim.cli import wording
    from shim.run.ledger import read_ledgers
    from shim.run.reconcile import deciding_note
    from shim.run.services import Services

    with Services(common.settings_from(profile=profile)) as services:
        ledgers = read_ledgers(services.store, services.settings.required_root)
    columns = ("run", "submitted", "tasks", "succeeded", "failed", "cancelled", "open")
    rows = []
    for ledger in sorted(ledgers, key=lambda ledger: ledger.submitted):
        states = Counter(note.state if (note := deciding_note(p.notes)) else "open" for p in ledger.current.values())
        submitted = time.strftime(
            "%Y-%m-%dT%H:%M:%S%z" if as_json else "%Y-%m-%d %H:%M", time.localtime(ledger.submitted)
        )
        rows.append((ledger.run.name, submitted, len(ledger.current), *(states[state] for state in columns[3:])))
    if as_json:
        click.echo("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows), nl=False)
    else:
        click.echo(wording.table(columns, ([str(cell) for cell in row] for row in rows)))
