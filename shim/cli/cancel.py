"""`shim cancel`"""

import click

from shim.cli import common


@click.command("cancel")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> None:
    """Stop a run or one of its tasks. A running command gets SIGTERM, and its logs are kept."""
    from shim.logs import log

    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        stopped = run.cancel(tasks)
        run.leave()
        ended = f"; {len(tasks) - len(stopped)} had already ended" if len(stopped) < len(tasks) else ""
        log.info(f"Cancelled {len(stopped)} of {run.name}'s tasks{ended}.")
        if as_json:
            common.print_json(run.statuses(tasks))
