"""`shim nextflow`"""

from typing import Any

import click

from shim.cli import common


@click.command("nextflow", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="run PIPELINE [NEXTFLOW OPTIONS]")
@click.option("--name", help="The name of the run that its tasks belong to.")
@common.supervise_options
@common.pool_options
def command(words: tuple[str, ...], name: str | None, supervise: bool, notify: str | None, **flags: Any) -> int:
    """Run what you would have typed after `nextflow`, with its tasks on the pool.

    The shim's own options go before `run`.
    """
    from shim.engines.nextflow.launcher import run_nextflow, supervise_nextflow  # it needs an extra

    if not (supervise or notify):
        return run_nextflow(words, name, **flags)
    click.echo(supervise_nextflow(words, name, notify, **flags))
    return 0
