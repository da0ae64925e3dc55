"""`shim wait`"""

from typing import Any

import click

from shim.cli import common
from shim.cli.outcome import leave_or_wait


@click.command("wait")
@common.address_argument
@common.supervise_options
@common.profile_option
@common.json_option
def command(address: str, profile: str | None, **manner: Any) -> int:
    """Wait for a run to end, and exit as `shim run` would have. Meanwhile it carries a pipeline on."""
    with common.existing_run(address, profile=profile) as run:
        return leave_or_wait(run, **manner)
