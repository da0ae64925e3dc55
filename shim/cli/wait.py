"""`shim wait`"""

import click

from shim.cli import common


@click.command("wait")
@common.address_argument
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, as_json: bool) -> int:
    """Wait for a run to end, and exit as `shim run` would have."""
    from shim.cli.outcome import wait_and_report

    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        return wait_and_report(run, tasks, as_json=as_json)
