"""`shim fetch`"""

from pathlib import Path

import click

from shim.cli import common
from shim.errors import InvalidInputError, some_of


@click.command("fetch")
@common.address_argument
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), required=False)
@common.profile_option
@common.json_option
def command(address: str, directory: Path | None, profile: str | None, as_json: bool) -> int:
    """Download outputs into DIRECTORY (by default, one named after the run), checked against their manifest.

    When several tasks are selected, each gets a subdirectory.
    """
    from shim.logs import log
    from shim.run.results import fetch
    from shim.workdir.states import State

    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        statuses = run.statuses(tasks, most_reasons=0)
        ended = [status for status in statuses if status.state.is_final]
        if not ended:
            raise InvalidInputError(f"Nothing of {address} has ended yet. Use `shim wait {run.name}` first.")
        home = directory or Path(run.name)
        is_flat = len(tasks) == 1 and (directory or len(run.tracker.ledger.current) == 1)
        files = fetch(run.tracker, {status.task: home if is_flat else home / status.task for status in ended})
    if failed := [status.task for status in ended if status.state is not State.SUCCEEDED]:
        log.warning(f"The files of tasks that did not succeed may be partial: {some_of(failed)}")
    if len(ended) < len(statuses):
        log.warning(f"{len(statuses) - len(ended)} of the tasks have not ended, and were left out.")
    log.info(f"Fetched and verified {len(files)} {'file' if len(files) == 1 else 'files'} in {home}.")
    if as_json:
        common.print_json(ended)
    return 0
