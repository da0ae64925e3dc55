"""`shim docker run`"""

import os
import re
import select
from typing import Any

import click

from shim.cli import common
from shim.errors import InvalidInputError

PIPE_PATIENCE_SECONDS = 3
_NO_STDIN = (
    "A job cannot read what is piped to `docker run -i`. "
    "Save it to a file, and use: shim run --image IMAGE -i FILE -- sh -c 'COMMAND <FILE'"
)
_FUSE_PRIVILEGE = re.compile(
    r"--privileged(=true)?|--device=/dev/fuse(:.*)?|--cap-add=(?i:(CAP_)?SYS_ADMIN)|--security-opt=\w+[:=]unconfined"
)


@click.command("docker", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="run [DOCKER FLAGS] IMAGE COMMAND...")
@click.option("--drop-unsupported", is_flag=True, help="Leave out the flags that a pool cannot honour.")
@click.option("--submit-key", "submit_keys", multiple=True, metavar="KEY=VALUE", help="Any submit key or +Attribute.")
@common.pool_options
@click.option("--dry-run", is_flag=True, help="Print the submit description, and submit nothing.")
@common.json_option
def command(words: tuple[str, ...], drop_unsupported: bool, submit_keys: tuple[str, ...], **flags: Any) -> int:
    """Run what you would have typed after `docker`. The shim's own options go before `run`."""
    from shim.cli.launch import Launch, is_nextflow_task
    from shim.logs import log
    from shim.task.docker_line import translate

    if words[:1] != ("run",):
        raise InvalidInputError("Only `docker run` can be translated. Write `shim docker run IMAGE COMMAND`.")
    # These two are no flags of Docker's, and people type them there too.
    rest = list(words[1:])
    while rest[:1] in (["--dry-run"], ["--json"]):
        flags["dry_run" if rest.pop(0) == "--dry-run" else "as_json"] = True
    settings = common.take_settings(flags)
    line = translate(_without_fuse_privileges(rest), drop_unsupported=drop_unsupported)
    if line.dropped:
        log.warning(f"Dropped {', '.join(line.dropped)}: the task runs without.")
    fields = line.fields | {"submit": common.with_submit_keys(line.fields.get("submit", {}), submit_keys)}
    is_watched = line.reads_stdin and not os.isatty(0) and not flags["dry_run"] and not is_nextflow_task(fields)
    if is_watched and (has_data := _has_piped_data(PIPE_PATIENCE_SECONDS)) is not False:
        if has_data:
            raise InvalidInputError(_NO_STDIN)
        log.warning("Nothing has come through the pipe on stdin, so the task gets an empty one.")
    status = Launch(fields, settings, line.name, detach=line.detach, **flags).go()
    if is_watched and _has_piped_data(0):
        raise InvalidInputError(f"The task ran without the data that has come since. {_NO_STDIN}")
    return status


def _has_piped_data(seconds: float) -> bool | None:
    """None while the pipe is open and silent."""
    return bool(os.read(0, 1)) if select.select([0], [], [], seconds)[0] else None


def _without_fuse_privileges(words: list[str]) -> list[str]:
    """Nextflow asks for these so that Fusion can mount the store. The shim provides its paths without them."""
    from shim.task.docker_flags import split_line

    _, image_and_command = split_line(words)
    if not any(re.search(r"/fusion/s3/.+/\.command\.run", word) for word in image_and_command):
        return words
    flags, kept = words[: -len(image_and_command)], []
    while flags:
        flag = flags.pop(0)
        if flags and flag in ("--device", "--cap-add", "--security-opt"):
            flag += f"={flags.pop(0)}"
        if not _FUSE_PRIVILEGE.fullmatch(flag):
            kept.append(flag)
    return [*kept, *image_and_command]
