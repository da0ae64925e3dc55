"""`shim cancel`"""

from contextlib import suppress

import click

from shim.cli import common


@click.command("cancel")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> None:
    """Stop a run or one of its tasks. A running command gets SIGTERM, and its logs are kept."""
    from shim.errors import InvalidInputError, SchedulerError, StoreError
    from shim.logs import log
    from shim.run.keeper import cancel_unrecorded
    from shim.run.services import Services

    settings = common.settings_from(profile=profile)
    try:
        with common.existing_run(address, settings) as (run, tasks):
            stopped = run.cancel(tasks)
            run.leave()
            ended = f"; {len(tasks) - len(stopped)} had already ended" if len(stopped) < len(tasks) else ""
            log.info(f"Cancelled {len(stopped)} of {run.name}'s tasks{ended}.")
            if as_json:
                common.print_json(run.statuses(tasks))
    except (StoreError, InvalidInputError) as error:
        with suppress(SchedulerError), Services(settings) as services:
            if "/" not in address and cancel_unrecorded(services, address):
                log.warning(f"{error} Its jobs were stopped without their record, and their keys deleted.")
                return
        raise
