"""From tasks to a finished run: what `shim run` and `shim docker run` share."""

import json
from typing import Any

import click

from shim import api
from shim.cli.outcome import report_detached, wait_and_report


def launch(
    tasks: "api.TaskList",
    settings: dict[str, Any],
    *,
    name: str | None,
    pack: int = 1,
    detach: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    if dry_run:
        pool = api.Executor(name or tasks.run_name or "dry-run", **settings)
        for description in pool.dry_run(tasks, pack=pack):
            click.echo(json.dumps({"run": pool.name, "description": description}) if as_json else description)
        return 0
    with api.launched(tasks, name, pack, **settings) as run:
        if detach:
            return report_detached(run, as_json=as_json)
        return wait_and_report(run, as_json=as_json, as_many=bool(tasks.run_name))
