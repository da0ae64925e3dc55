"""Completing the names of runs, steps and tasks in a shell. click has the scripts that ask for them."""

import os
import re
import shlex
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from shim import api

_UNSAFE_REST = re.compile(r"[^\w./+=@%,:-].*")


def runs(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [] if "/" in typed else _known(context, typed)


def addresses(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    found = _known(context, typed)
    if len(found) == 1 and "/" not in typed:
        found.append(f"{found[0]}/")  # or the shell would end the word
    # bash alone puts a completion on the line as it is, where the shell would interpret a task's name.
    is_bash = os.environ.get("_SHIM_COMPLETE", "").startswith("bash")
    return [_UNSAFE_REST.sub(lambda rest: shlex.quote(rest[0]), each) for each in found] if is_bash else found


def files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """For a value that is often a path. With no word from here, the shell would offer none."""
    return [CompletionItem(typed, type="file")]


def addresses_or_files(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    found = addresses(context, parameter, typed)
    return list(map(CompletionItem, found)) or files(context, parameter, typed)


def _known(context: click.Context, typed: str) -> list[str]:
    """Nothing, if anything is wrong. The command itself will say what."""
    with suppress(api.ShimError), api.Executor(profile=context.params.get("profile")) as pool:
        return [each for each in pool.addresses(typed) if each.isprintable()]
    return []
