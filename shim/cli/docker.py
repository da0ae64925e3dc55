"""`shim docker run`"""

from typing import Any

import click

from shim.cli import common
from shim.errors import InvalidInputError


@click.command("docker", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="run [DOCKER FLAGS] IMAGE COMMAND...")
@click.option("--drop-unsupported", is_flag=True, help="Leave out the flags that a pool cannot honour.")
@click.option("--submit-key", "submit_keys", multiple=True, metavar="KEY=VALUE", help="Any submit key or +Attribute.")
@common.pool_options
@click.option("--dry-run", is_flag=True, help="Print the submit description, and submit nothing.")
@common.json_option
def command(words: tuple[str, ...], drop_unsupported: bool, submit_keys: tuple[str, ...], **flags: Any) -> int:
    """Run what you would have typed after `docker`. The shim's own options go before `run`."""
    from shim.cli.launch import Launch
    from shim.logs import log
    from shim.task.docker_line import translate

    if words[:1] != ("run",):
        raise InvalidInputError("Only `docker run` can be translated. Write `shim docker run IMAGE COMMAND`.")
    # These two are no flags of Docker's, and people type them there too.
    rest = list(words[1:])
    while rest[:1] in (["--dry-run"], ["--json"]):
        flags["dry_run" if rest.pop(0) == "--dry-run" else "as_json"] = True
    settings = common.take_settings(flags)
    line = translate(rest, drop_unsupported=drop_unsupported)
    if line.dropped:
        log.warning(f"Dropped {', '.join(line.dropped)}: the task runs without.")
    fields = line.fields | {"submit": common.with_submit_keys(line.fields.get("submit", {}), submit_keys)}
    return Launch(fields, settings, line.name, detach=line.detach, **flags).go()
