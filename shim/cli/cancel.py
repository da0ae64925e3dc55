"""`shim cancel`"""

import click

from shim.cli import common


@click.command("cancel")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> None:
    """Stop a run or one of its tasks. A running command gets SIGTERM, and its logs are kept."""
    with common.executor(profile=profile) as pool:
        pool.cancel(address)
        if as_json:
            common.print_statuses(pool.open(address).statuses())
