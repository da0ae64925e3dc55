"""`shim wait`"""

import click

from shim.cli import common
from shim.cli.outcome import wait_and_report


@click.command("wait")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> int:
    """Wait for a run to end, and exit as `shim run` would have."""
    with common.existing_run(address, profile=profile) as run:
        return wait_and_report(run, as_json=as_json)
