"""`shim why`"""

from itertools import groupby

import click

from shim import api
from shim.cli import common


@click.command("why")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> None:
    """Explain why a task is waiting or has failed, and what to type next. Tasks that fare alike are explained once."""
    with common.existing_run(address, profile=profile) as run:
        explained = run.why()
    if as_json:
        common.print_json(explained)
        return
    for why, alike in groupby(explained, key=lambda row: row["why"]):
        click.echo("\n".join(map(api.printable, why.split("\n"))))
        if others := [row["task"] for row in alike][1:]:
            click.echo(f"The same goes for {api.some_of(others)}.")
