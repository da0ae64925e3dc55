"""Tasks from what users write: a task file, a table, a docker line."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shim.errors import InvalidInputError, refuse_all
from shim.logs import log
from shim.readers.docker_line import DockerLine, translate
from shim.readers.env_files import parse_env, read_env_file
from shim.readers.tables import Rows, expand
from shim.readers.task_files import read_task_file
from shim.submit.naming import DEFAULT_TASK, table_run_name
from shim.task import Task
from shim.task.site_keys import layered

PathName = str | os.PathLike[str]
_ADDED_TO = ("inputs", "outputs", "mounts", "secrets")


@dataclass(frozen=True)
class TaskList:
    """Tasks with their table's bad rows, which are refused along with whatever else is wrong with the run."""

    rows: Rows
    run_name: str | None = None  # of a table, unless the user gives one

    def __iter__(self) -> Iterator[Task]:
        refuse_all(self.rows.problems)
        return iter(self.rows.tasks)


def read_tasks(
    file: PathName | None = None,
    *,
    each: PathName | None = None,
    columns: Sequence[str] = (),
    only: Collection[str] = (),
    **fields: Any,
) -> list[Task]:
    """The tasks that `shim run FILE --each TABLE` would run. `fields` add to the file's, as flags do."""
    path = Path(file) if file else None
    return list(task_list(read_fields(path, **fields), path, Path(each) if each else None, columns, only))


def read_fields(
    file: Path | None,
    *,
    env_files: Iterable[Path] = (),
    variables: Iterable[str] = (),
    submit_keys: Iterable[str] = (),
    **given: Any,
) -> dict[str, Any]:
    """What is given adds to the file's lists and tables, and replaces its other fields."""
    fields = read_task_file(file) if file else {}
    env = dict(fields.get("env", {}))
    for path in env_files:
        env |= read_env_file(path)
    given["env"] = env | parse_env(variables) | given.get("env", {}) or None
    given["submit"] = layered(_with_submit_keys(fields.get("submit", {}), submit_keys), given.get("submit", {})) or None
    for name in _ADDED_TO:
        given[name] = (*fields.get(name, ()), *given.get(name, ()))
    return fields | {name: value for name, value in given.items() if value not in (None, ())}


def task_list(
    fields: Mapping[str, Any],
    file: Path | None = None,
    table: Path | None = None,
    columns: Sequence[str] = (),
    only: Collection[str] = (),
) -> TaskList:
    if only and not table:
        raise InvalidInputError("--only picks a row of a table. Give the table with --each.")
    if columns and not table:
        raise InvalidInputError("--columns names the columns of a table. Give the table with --each.")
    if "command" not in fields:
        raise InvalidInputError("No command is given. Put it after --, or in a task file.")
    if table:
        return TaskList(expand(fields, table, only, columns), table_run_name(table, file, fields["command"]))
    return TaskList(Rows([Task(**{"name": DEFAULT_TASK, **fields})]))


def docker_task(words: Sequence[str], *, drop_unsupported: bool = False) -> Task:
    """The task for what follows `docker run`. Its --name and -d concern the run, and so play no part."""
    return Task(**docker_line(words, drop_unsupported=drop_unsupported).fields)


def docker_line(words: Sequence[str], *, drop_unsupported: bool, submit_keys: Iterable[str] = ()) -> DockerLine:
    line = translate(words, drop_unsupported=drop_unsupported)
    if line.dropped:
        log.warning(f"Dropped {', '.join(line.dropped)}: the task runs without.")
    line.fields["submit"] = _with_submit_keys(line.fields.get("submit", {}), submit_keys)
    return line


def _with_submit_keys(keys: Any, flags: Iterable[str]) -> dict[str, str]:
    """A task's submit keys, with those of --submit-key layered on top."""
    pairs = [flag.partition("=") for flag in flags]
    if not isinstance(keys, dict) or not all(has_value for _, has_value, _ in pairs):
        raise InvalidInputError("A submit key has no value. Write --submit-key KEY=VALUE, or in a file, KEY: VALUE.")
    return layered(keys, *({key.strip(): value.strip()} for key, _, value in pairs))
