"""`shim shell`"""

import click

from shim import api
from shim.cli import common


@click.command("shell")
@click.argument("address", metavar="RUN/TASK")
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@common.profile_option
def command(address: str, words: tuple[str, ...], profile: str | None) -> int:
    """Open a shell on this machine, with a task's image, inputs, environment and restrictions.

    Of several tasks, it takes the first that failed. Nothing is stored. The exit status is the shell's or COMMAND's.
    """
    with common.existing_run(address, profile=profile) as run:
        jobs = dict(zip(run.jobs(), run.statuses(most_reasons=0), strict=True))
        failed = [job for job, status in jobs.items() if status.state is api.State.FAILED]
        if len(jobs) > 1 and not failed:
            raise api.InvalidInputError(
                f"None of these {len(jobs)} tasks has failed. Name one, like {run.jobs()[0].id}."
            )
        return (failed or [*jobs])[0].shell(words)
