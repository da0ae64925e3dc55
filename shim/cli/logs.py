"""`shim logs`"""

import click

from shim import api
from shim.cli import common


@click.command("logs")
@common.address_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
@click.option("--all", "every_attempt", is_flag=True, help="Every attempt's logs, oldest first.")
@click.option("--bootstrap", is_flag=True, help="The bootstrap's own log instead.")
@common.profile_option
def command(address: str, follow: bool, every_attempt: bool, bootstrap: bool, profile: str | None) -> None:
    """Print a task's stdout to stdout, and its stderr to stderr."""
    streams = ["log"] if bootstrap else ["out", "err"]
    with common.existing_run(address, profile=profile) as run:
        jobs = run.jobs()
        if follow and len(jobs) > 1:
            raise api.InvalidInputError(f"Run {run.name} has {len(jobs)} tasks. Name one, like {jobs[0].id}.")
        for job in jobs:
            if len(jobs) > 1:
                api.log.info(f"==> {job.name}")
            common.print_logs(job.logs(streams, follow=follow, every_attempt=every_attempt))
