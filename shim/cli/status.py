"""`shim status`"""

import click

from shim import api
from shim.cli import common, wording

MOST_ROWS = 50
MOST_REASONS = 20


@click.command("status")
@common.address_argument
@click.option("--all", "show_all", is_flag=True, help=f"List every task, even past {MOST_ROWS}.")
@common.profile_option
@common.json_option
def command(address: str, show_all: bool, profile: str | None, as_json: bool) -> None:
    """Show the state of a run's tasks. It changes nothing in the store or the queue."""
    with common.existing_run(address, profile=profile) as run:
        statuses = run.statuses(most_reasons=MOST_REASONS)
    if as_json:
        common.print_statuses(statuses)
        return
    if show_all or len(statuses) <= MOST_ROWS:
        rows = [(s.task, s.state, wording.time_taken(s), s.host or "", wording.remark(s)) for s in statuses]
        click.echo(api.table(("task", "state", "time", "host", ""), rows))
    else:
        click.echo("\n".join([wording.overview(statuses), *wording.failures(statuses)]))
    api.log.info(wording.last_line(statuses))
