"""Everything that a program may rely on, a line for each."""

import dataclasses
import enum
import inspect

import click
from pydantic import BaseModel

import shim
from shim.cli import shim as cli
from shim.engines.snakemake.settings import ExecutorSettings
from shim.settings import Settings


def _parameters(owner, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f" at {position}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        is_required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        if parameter.name != "self":
            yield f"python {owner}({parameter.name}){place}{', required' * is_required}"


def _python(name, value):
    yield f"python {name}"
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    elif issubclass(value, enum.Enum):
        yield from (f"python {name}.{member.name} = {member.value}" for member in value)
    elif issubclass(value, BaseModel):
        yield from (f"python {name}.{field}" for field in value.model_fields)
    elif dataclasses.is_dataclass(value):
        yield from (f"python {name}.{field.name}" for field in dataclasses.fields(value))
    elif issubclass(value, Exception):
        yield from (
            f"python {name} is a {base.__name__}" for base in value.__mro__[1:] if base.__name__ in shim.__all__
        )
    elif value in (shim.Executor, shim.FunctionExecutor):
        yield from _parameters(name, value)
    for member, found in vars(value).items() if inspect.isclass(value) else ():
        if not member.startswith(("_", "model_")) and (inspect.isfunction(found) or isinstance(found, property)):
            yield f"python {name}.{member}"
            yield from _parameters(f"{name}.{member}", found) if inspect.isfunction(found) else ()


def _command(words, command):
    yield f"command {words}"
    for parameter in command.params:
        yield from (
            f"command {words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts) if flag[0] == "-"
        )
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from _command(f"{words} {name}", command.get_command(None, name))


def names():
    found = {line for name in shim.__all__ for line in _python(name, getattr(shim, name))}
    found |= {f"setting {name}" for name in Settings.model_fields}
    found |= {f"snakemake --shim-{field.name}" for field in dataclasses.fields(ExecutorSettings)}
    return found | set(_command("shim", cli))


def json_fields(label, value):
    """The path of every field in a command's JSON."""
    if isinstance(value, dict):
        return {
            line for key, item in value.items() for line in {f"{label} .{key}", *json_fields(f"{label} .{key}", item)}
        }
    return {line for item in value for line in json_fields(label, item)} if isinstance(value, list) else set()
