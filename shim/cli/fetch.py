"""`shim fetch`"""

from pathlib import Path

import click

from shim.cli import common


@click.command("fetch")
@common.address_argument
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), required=False)
@click.option("--include", multiple=True, metavar="GLOB", help="Only the outputs that match, like '*.bam'.")
@common.profile_option
@common.json_option
def command(address: str, directory: Path | None, include: tuple[str, ...], profile: str | None, as_json: bool) -> int:
    """Download outputs into DIRECTORY (by default, one named after the run), checked against their manifest.

    When several tasks are selected, each gets a subdirectory.
    """
    with common.existing_run(address, profile=profile) as run:
        ended = [status for status in run.statuses(most_reasons=0) if status.state.is_final]
        run.fetch(directory, include=include)
    if as_json:
        common.print_statuses(ended)
    return 0
