"""`shim why`"""

import json

import click

from shim.cli import common
from shim.errors import some_of


@click.command("why")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> None:
    """Explain why a task is waiting or has failed, and what to type next. Tasks that fare alike are explained once."""
    from shim.cli import wording
    from shim.run.why import explain

    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        for alike, lines in explain(run, tasks):
            if as_json:
                click.echo("\n".join(json.dumps(s.as_dict() | {"why": "\n".join(lines)}) for s in alike))
                continue
            click.echo("\n".join(map(wording.printable, lines)))
            if len(alike) > 1:
                click.echo(f"The same goes for {some_of([status.task for status in alike[1:]])}.")
