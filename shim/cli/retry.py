"""`shim retry`"""

from typing import Any

import click

from shim.cli import common
from shim.cli.outcome import report_detached, wait_and_report


@click.command("retry")
@common.address_argument
@common.resource_options
@click.option("--image", help="Another image.")
@common.pool_options
@common.pack_option
@common.detach_option
@common.json_option
def command(address: str, pack: int | None, detach: bool, as_json: bool, **flags: Any) -> int:
    """Run again what failed, was cancelled or has changed, from the stored record alone."""
    with common.existing_run(address, **common.take_settings(flags)) as run:
        run.retry(pack=pack, **{name: value for name, value in flags.items() if value is not None})
        return (report_detached if detach else wait_and_report)(run, as_json=as_json)
