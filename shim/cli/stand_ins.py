"""The commands that stand in for another program: `shim docker run` and `shim nextflow`."""

import os
import select
from typing import Any

import click

from shim import api, engines
from shim.cli import common, completion
from shim.cli.run import launch

PIPE_PATIENCE_SECONDS = 3
# These are no flags of Docker's, and people type them there too.
_ALSO_AFTER_RUN = {"--dry-run": {"dry_run": True}, "--force": {"force": True}, "--json": {"as_json": True}}
_ALSO_AFTER_RUN |= {"--use-entrypoint": {"use_entrypoint": True}, "--no-use-entrypoint": {"use_entrypoint": False}}
_NO_STDIN = (
    "A job cannot read what is piped to `docker run -i`. "
    "Save it to a file, and use: shim run --image IMAGE -i FILE --script 'COMMAND <FILE'. "
    "If nothing is to come through the pipe, leave out -i."
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="run [DOCKER FLAGS] IMAGE [COMMAND...]")
@click.option("--drop-unsupported", is_flag=True, help="Leave out the flags that a pool cannot honour.")
@common.submit_key_option
@common.entrypoint_option
@common.pool_options
@common.force_option
@click.option("--dry-run", is_flag=True, help="Print the submit description, and submit nothing.")
@common.json_option
def docker(words: tuple[str, ...], **flags: Any) -> int:
    """Run what you would have typed after `docker`. The shim's own options go before `run`."""
    if words[:1] != ("run",):
        raise api.InvalidInputError("Only `docker run` can be translated. Write `shim docker run IMAGE COMMAND`.")
    rest = list(words[1:])
    while rest and rest[0] in _ALSO_AFTER_RUN:
        flags |= _ALSO_AFTER_RUN[rest.pop(0)]
    settings = common.take_settings(flags)
    reading = {name: flags.pop(name) for name in ("drop_unsupported", "submit_keys", "use_entrypoint")}
    line = api.docker_line(engines.without_engines_flags(rest), **reading)
    # An engine gives every line -i, and keeps the pipe open.
    is_piped = line.reads_stdin and not (os.isatty(0) or flags["dry_run"] or engines.is_engines_task(line.fields))
    if is_piped and not _is_stdin_empty():
        raise api.InvalidInputError(_NO_STDIN)
    tasks = api.task_list(engines.completed(line.fields, settings))
    return launch(tasks, settings, name=line.name, detach=line.detach, **flags)


def _is_stdin_empty() -> bool:
    """A pipe that is open and silent may only be slow."""
    return bool(select.select([0], [], [], PIPE_PATIENCE_SECONDS)[0]) and not os.read(0, 1)


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument(
    "words",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    metavar="run PIPELINE [NEXTFLOW OPTIONS]",
    shell_complete=completion.files,
)
@click.option("--name", help="The name of the run that its tasks belong to.")
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="Give the tasks this variable, as a secret.")
@common.supervise_options
@common.pool_options
def nextflow(words: tuple[str, ...], name: str | None, supervise: bool, notify: str | None, **flags: Any) -> int:
    """Run what you would have typed after `nextflow`, on the pool. The shim's own options go before `run`."""
    from shim.engines.nextflow.launcher import run_nextflow, supervise_nextflow  # it needs an extra

    if not (supervise or notify):
        return run_nextflow(words, name, **flags)
    click.echo(supervise_nextflow(words, name, notify, **flags))
    return 0
