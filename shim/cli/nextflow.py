"""`shim nextflow`"""

from typing import Any

import click

from shim.cli import common


@click.command("nextflow", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="run PIPELINE [NEXTFLOW OPTIONS]")
@common.pool_options
def command(words: tuple[str, ...], **flags: Any) -> int:
    """Run what you would have typed after `nextflow`, with its tasks on the pool.

    The shim's own options go before `run`.
    """
    from shim.engines.nextflow.launcher import run_nextflow  # it needs an extra

    return run_nextflow(words, **flags)
