"""Options and steps that several commands share."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from shim import api
from shim.cli import completion

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _checked(_: click.Context, __: click.Parameter, address: str | None) -> str | None:
    return address if address is None else api.checked_address(address)


address_argument = click.argument("address", metavar="RUN[/TASK]", shell_complete=completion.addresses)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON, one object a line.")
profile_option = click.option(
    "--profile", shell_complete=completion.files, help="A named set of settings, or a .toml file of them."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Submit and return. A supervisor sees to tasks that must wait."
)
supervise_options = options(
    click.option("--supervise", is_flag=True, help="Return, and leave the run to a launcher on the schedd."),
    click.option("--notify", metavar="ADDRESS", callback=_checked, help="The same, and send one e-mail when it ends."),
)
submit_key_option = click.option(
    "--submit-key", "submit_keys", multiple=True, metavar="KEY=VALUE", help="Any submit key or +Attribute."
)
entrypoint_option = click.option(
    "--use-entrypoint/--no-use-entrypoint",
    default=None,
    help="Give the command to the image's ENTRYPOINT, or not.  [default: if it activates; on a docker line, always]",
)
package_options = options(
    click.option(
        "--pip",
        multiple=True,
        metavar="LIST",
        shell_complete=completion.files,
        help="Packages, or a requirements.txt, pyproject.toml, uv.lock or script.",
    ),
    click.option(
        "--conda",
        multiple=True,
        metavar="LIST",
        shell_complete=completion.files,
        help="Packages, or an environment.yml, explicit list or pixi.lock.",
    ),
)
force_option = click.option("--force", is_flag=True, help="Run what is done too, even another project's.")
pack_option = click.option("--pack", type=click.IntRange(1), help="Run this many tasks in each job, in turn.")
resource_options = options(
    click.option("--cpus", type=int, help="Cores.  [default: 1]"),
    click.option(
        "--memory", metavar="SIZE", help="Like 512M or 4G; or auto, to go by what the tasks use.  [default: 1G]"
    ),
    click.option("--disk", metavar="SIZE", help="The same.  [default: 2G and twice the inputs]"),
    click.option("--gpus", type=int),
    click.option("--gpu-memory", metavar="SIZE", help="The least that each GPU must have."),
    click.option("--gpu-capability", metavar="NUMBER", help="The least CUDA compute capability, like 8.0."),
    click.option("--time", metavar="DURATION", help="Stop the command after this long, like 90m or 1:30:00."),
    click.option("--retries", type=int, help="Run again this many times if the command exits non-zero."),
)
pool_options = options(
    profile_option,
    click.option("--backend", type=click.Choice(["condor", "local"])),
    click.option("--pool", metavar="COLLECTOR", help="The pool's collector, as HOST[:PORT]."),
    click.option("--schedd", metavar="NAME", help="The schedd to submit to."),
    click.option("--submit-anyway", is_flag=True, default=None, help="Even if no machine now in the pool fits."),
)
POOL_SETTINGS = ("profile", "backend", "pool", "schedd", "submit_anyway")


def take_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The pool's options, taken out of `flags`. Messages are from now on written as the settings say."""
    settings = {name: flags.pop(name) for name in POOL_SETTINGS}
    api.configure(**settings)
    return settings


@contextmanager
def executor(name: str | None = None, **settings: Any) -> Iterator["api.Executor"]:
    api.configure(**settings)
    pool = api.Executor(name, **settings)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False)


def run_command(function: Callable[..., int | None]) -> click.Command:
    """A command that takes `RUN[/TASK]`. The function is given those tasks as a Run."""

    @wraps(function)
    def opening(address: str, profile: str | None, **flags: Any) -> int | None:
        with executor(profile=profile) as pool:
            return function(pool.open(address), **flags)

    return click.command(address_argument(profile_option(opening)))


def print_json(rows: Iterable[dict[str, Any]]) -> None:
    click.echo("".join(json.dumps(row) + "\n" for row in rows), nl=False)


def print_statuses(statuses: Iterable["api.Status"]) -> None:
    print_json(status.as_dict() for status in statuses)


def print_logs(chunks: Iterable[tuple[str, bytes]]) -> None:
    """A task's stdout to stdout, and its stderr to stderr, byte for byte."""
    for stream, chunk in chunks:
        click.echo(chunk, nl=False, err=stream == "err")
