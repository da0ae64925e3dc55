"""`shim status`"""

import click

from shim.cli import common

MOST_ROWS = 50
MOST_REASONS = 20


@click.command("status")
@common.address_argument
@click.option("--all", "show_all", is_flag=True, help=f"List every task, even past {MOST_ROWS}.")
@common.profile_option
@common.json_option
def command(address: str, show_all: bool, profile: str | None, as_json: bool) -> None:
    """Show the state of a run's tasks. It changes nothing in the store or the queue."""
    from shim.cli import wording
    from shim.logs import log

    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        statuses = run.statuses(tasks, most_reasons=MOST_REASONS)
    if as_json:
        common.print_json(statuses)
        return
    if show_all or len(statuses) <= MOST_ROWS:
        rows = [(s.task, s.state, wording.age(s), s.host or "", s.reason or "") for s in statuses]
        click.echo(wording.table(("task", "state", "for", "host", ""), rows))
    else:
        click.echo("\n".join([wording.counts(statuses), *wording.failures(statuses)]))
    log.info(wording.last_line(statuses))
