"""Options and steps that several commands share."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from shim.errors import InvalidInputError

if TYPE_CHECKING:
    from shim.run.run import Run
    from shim.run.status import Status
    from shim.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


address_argument = click.argument("address", metavar="RUN[/TASK]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON, one object a line.")
profile_option = click.option("--profile", help="A named set of settings, or a .toml file of them.")
detach_option = click.option("--detach", is_flag=True, help="Submit, print the run's name and return.")
pack_option = click.option("--pack", type=click.IntRange(1), help="Run this many tasks in each job, in turn.")
resource_options = options(
    click.option("--cpus", type=int, help="Cores.  [default: 1]"),
    click.option("--memory", metavar="SIZE", help="Like 512M or 4G.  [default: 1G]"),
    click.option("--disk", metavar="SIZE", help="[default: 2G and twice the inputs]"),
    click.option("--gpus", type=int),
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


def settings_from(**flags: Any) -> "Settings":
    from shim import logs
    from shim.settings import load_settings

    settings = load_settings(**flags)
    logs.configure(settings.log_format, settings.log_level)
    return settings


def take_settings(flags: dict[str, Any]) -> "Settings":
    """The settings, with the pool's options taken out of `flags`."""
    return settings_from(**{name: flags.pop(name) for name in POOL_SETTINGS})


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


@contextmanager
def existing_run(address: str, settings: "Settings") -> Iterator[tuple["Run", list[str]]]:
    """A run as it stands now, and the names of the tasks that the address selects."""
    from shim.run.run import Run, split_address
    from shim.run.services import Services

    name, task = split_address(address)
    with Services(settings) as services:
        run = Run(services, name)
        run.look()
        yield run, run.tracker.select(task)


def print_json(statuses: Iterable["Status"]) -> None:
    click.echo("".join(json.dumps(status.as_dict()) + "\n" for status in statuses), nl=False)


def with_submit_keys(keys: Any, flags: Iterable[str]) -> dict[str, str]:
    """A task's submit keys, with those of --submit-key layered on top."""
    from shim.task.site_keys import layered

    pairs = [flag.partition("=") for flag in flags]
    if not isinstance(keys, dict) or not all(has_value for _, has_value, _ in pairs):
        raise InvalidInputError("A submit key has no value. Write --submit-key KEY=VALUE, or in a file, KEY: VALUE.")
    return layered(keys, *({key.strip(): value.strip()} for key, _, value in pairs))
