"""Prints docs/reference.md, from the code's help, docstrings, tables and limits. `make reference` runs it."""

import ast
import enum
import inspect
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import pairwise

import click
from pydantic import BaseModel

import shim
from shim.cli import shim as cli
from shim.formats import records, submission
from shim.functions import surroundings
from shim.inputs import s3_inputs
from shim.launcher import wants
from shim.plan import expansion
from shim.readers import docker_flags, documents, env_files, local_files, records as lines, sheets
from shim.results import collect
from shim.task import format_size as size, model, names, site_keys

STORED = (records.Record, records.Progress, submission.Submission)
LIMITS = {
    "A task file or a settings file, with its aliases written out": size(documents.MAX_BYTES),
    "Its levels of nesting": documents.MAX_DEPTH,
    "An env file": size(env_files.MAX_BYTES),
    "A `.shimignore`": size(local_files.MAX_IGNORE_BYTES),
    "A table": size(sheets.MAX_BYTES),
    "Its lines that are filled": sheets.MAX_LINES,
    "All its lines": sheets.MAX_ALL_LINES,
    "Its columns": lines.MAX_COLUMNS,
    "One of its lines": size(lines.MAX_LINE_LENGTH),
    "A cell, an argument or a variable": size(model.MAX_WORD_BYTES),
    "A local input that can name a cell": size(local_files.LARGEST_SEARCHED),
    "A file in the store that can": size(wants.LARGEST_SCRIPT),
    "Bytes in a path": names.MAX_KEY_BYTES,
    "Bytes in one of its parts": names.MAX_SEGMENT_BYTES,
    "Levels of a local directory": local_files.MAX_DEPTH,
    "Objects under an input's prefix": s3_inputs.MAX_OBJECTS,
    "Tasks in a pipeline, where a gather counts for each that it reads": expansion.MAX_TASKS,
    "A file for `collect`": size(collect.MAX_FILE_BYTES),
    "Its table's fields": collect.MAX_FIELDS,
    "Its table's cells": collect.MAX_CELLS,
    "Files beside a Python call's `__file__`": surroundings.MAX_FILES,
    "Their size": size(surroundings.MAX_BYTES),
    "A submission, unpacked": size(submission.MAX_SUBMISSION_BYTES),
    "A manifest": size(records.MAX_MANIFEST_BYTES),
    "A record or a note": size(records.MAX_RECORD_BYTES),
}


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


def fields(value: type) -> str:
    """Each with the text that follows it in the source."""
    body = [*ast.parse(inspect.getsource(value)).body[0].body, None]
    described = (
        (node.target.id, after.value.value if isinstance(after, ast.Expr) else "")
        for node, after in pairwise(body)
        if isinstance(node, ast.AnnAssign)
    )
    return "\n".join(f"- `{name}` {words}".strip() for name, words in described)


def listed(words: str, dashes: str = "") -> str:
    return ", ".join(f"`{dashes}{word}`" for word in words.split())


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
        yield f"Fields:\n\n{fields(value)}"
    public = {member: found for member, found in vars(value).items() if not member.startswith(("_", "model_"))}
    members = "\n".join(
        f"- `{member}{signature(found) if inspect.isfunction(found) else ''}` {own_words(found)}".strip()
        for member, found in public.items()
        if inspect.isfunction(found) or isinstance(found, property)
    )
    yield members and f"Methods and properties:\n\n{members}"


parts = [
    "# Reference",
    "This page is made from the code by `make reference`.",
    "## Commands",
    *commands(cli, "shim"),
    "## Python",
    "These names are the whole public API. Every error that is raised on purpose is a `ShimError`.",
    *(part for name in shim.__all__ for part in api(name, getattr(shim, name))),
    "## Docker flags",
    "These become a part of the task.",
    "\n".join(f"- `--{flag}` {meaning}" for flag, meaning in docker_flags.TRANSLATED.items()),
    f"These do nothing: {listed(' '.join(sorted(docker_flags.HARMLESS)), '--')}.",
    "These are refused. `--drop-unsupported` leaves them out, as it does an unknown flag that is written with `=`.",
    "\n".join(f"- {listed(flags, '--')}. {remedy}" for remedy, flags in docker_flags.UNSUPPORTED_BY_REMEDY.items()),
    "## Submit keys that the shim owns",
    "These are refused in any letter case, with or without underscores, and as job attributes.",
    "\n".join(f"- {listed(keys)}. {remedy}" for remedy, keys in site_keys.OWNED_BY_REMEDY.items()),
    "## Records",
    *(f"### {each.__name__}\n\n{own_words(each)}\n\n{fields(each)}" for each in STORED),
    "## Limits",
    "| What | At most |\n|---|---|\n" + "\n".join(f"| {what} | {most} |" for what, most in LIMITS.items()),
]
print("\n\n".join(filter(None, parts)))
