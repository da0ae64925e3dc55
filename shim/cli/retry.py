"""`shim retry`"""

from typing import Any

import click

from shim.cli import common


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
    from shim.cli.outcome import report_detached, wait_and_report

    with common.existing_run(address, common.take_settings(flags)) as (run, tasks):
        run.retry(tasks, common.given(flags), pack)
        return (report_detached if detach else wait_and_report)(run, tasks, as_json=as_json)
