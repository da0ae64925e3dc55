"""From tasks to a finished run: what `shim run` and `shim docker run` share."""

import json
from typing import Any

import click

from shim import api
from shim.cli.outcome import leave_or_wait


def launch(
    tasks: "api.TaskList",
    settings: dict[str, Any],
    *,
    name: str | None,
    pack: int = 1,
    dry_run: bool,
    as_json: bool,
    **leaving: Any,
) -> int:
    if dry_run:
        for run_name, description in api.rehearsed(tasks, name, pack, **settings):
            click.echo(json.dumps({"run": run_name, "description": description}) if as_json else description)
        return 0
    with api.launched(tasks, name, pack, **settings) as run:
        return leave_or_wait(run, as_json=as_json, as_many=bool(tasks.run_name), **leaving)
