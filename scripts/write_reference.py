"""Prints docs/reference.md, from the commands' help and the API's docstrings. `make reference` runs it."""

import enum
import inspect
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass

import click
from pydantic import BaseModel

import shim
from shim.cli import shim as cli


def commands(command: click.Command, words: str) -> Iterator[str]:
    context = click.Context(command, info_name=words, terminal_width=116)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{words} {name}")
    else:
        yield f"### {words}\n\n```text\n{command.get_help(context)}\n```"


def signature(function: object) -> str:
    plain = (each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values())
    return str(inspect.Signature([each for each in plain if each.name != "self"]))


def own_words(value: object) -> str:
    return " ".join((value.__doc__ or "").split())


def api(name: str, value: object) -> Iterator[str]:
    is_called = inspect.isfunction(value) or name.endswith("Executor")
    yield f"### shim.{name}"
    yield f"`{name}{signature(value)}`" if is_called else ""
    yield "" if re.match(rf"{name}\(", own_words(value)) else own_words(value)  # a dataclass makes one up
    if inspect.isfunction(value):
        return
    if issubclass(value, enum.Enum):
        yield f"Values: {', '.join(f'`{member.value}`' for member in value)}."
    elif issubclass(value, BaseModel) or is_dataclass(value):
        names = [each.name for each in fields(value)] if is_dataclass(value) else value.model_fields
        yield f"Fields: {', '.join(f'`{each}`' for each in names)}."
    public = {member: found for member, found in vars(value).items() if not member.startswith(("_", "model_"))}
    yield "\n".join(
        f"- `{member}{signature(found) if inspect.isfunction(found) else ''}` {own_words(found)}".strip()
        for member, found in public.items()
        if inspect.isfunction(found) or isinstance(found, property)
    )


parts = [
    "# Reference",
    "This page is made from the code by `make reference`. [Runs](runs.md) and [tasks](tasks.md) explain it.",
    "## Commands",
    *commands(cli, "shim"),
    "## Python",
    "These names are the whole public API. Every error that is raised on purpose is a `ShimError`.",
    *(part for name in shim.__all__ for part in api(name, getattr(shim, name))),
]
print("\n\n".join(filter(None, parts)))
