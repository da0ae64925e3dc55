"""`shim run`"""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from shim import api, engines
from shim.cli import common, completion
from shim.cli.waiting import leave_or_wait

TASK_FILE_SUFFIXES = (".yaml", ".yml", ".toml")
_OF_THE_LAUNCH = ("name", "pack", "force", "relock", "detach", "supervise", "notify", "dry_run", "as_json")
_repeated = partial(click.option, multiple=True, shell_complete=completion.files)


class RunCommand(click.Command):
    """Keeps all that follows `--` apart, so that a task file cannot be taken for the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params.update(command=tuple(args[split + 1 :]), typed=("run", *args))
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[TASK_FILE]", "[OPTIONS]", "[-- COMMAND...]"]


@click.command(cls=RunCommand)
@click.argument("words", nargs=-1, shell_complete=completion.files)
@common.package_options
@click.option("--relock", is_flag=True, help="Solve those lists anew, for the newest versions that they allow.")
@click.option(
    "--image",
    shell_complete=completion.files,
    help="name:tag, docker://, oras://, a .sif path or URL, /cvmfs/..., or a directory.",
)
@click.option("--script", metavar="TEXT", help="In the place of a command: shell code that stops at any failure.")
@common.entrypoint_option
@click.option("--runtime", type=click.Choice(["any", "docker", "apptainer"]))
@_repeated("-i", "--input", "inputs", metavar="[NAME=]SOURCE", help="A local or s3:// file or directory, or a URL.")
@_repeated("--optional-input", "optional_inputs", metavar="[NAME=]SOURCE", help="The same, left out if there is none.")
@_repeated("-o", "--output", "outputs", metavar="PATTERN[=s3://...]", help="[default: every new path]")
@_repeated("-v", "--volume", "mounts", metavar="SOURCE:TARGET[:ro]", help="An s3:// prefix or a worker's path.")
@_repeated("-e", "--env", "variables", metavar="NAME=VALUE")
@_repeated("--env-file", "env_files", type=common.FILE)
@_repeated("--secret", "secrets", metavar="NAME", help="Pass this variable's value, and store it nowhere.")
@click.option("--workdir", metavar="s3://...", help="A prepared work directory.  [default: ROOT/RUN/TASK/]")
@click.option("--export-credentials", is_flag=True, default=None, help="Give the task the S3 keys.")
@common.resource_options
@click.option("--checkpoint", metavar="DIR", help="Save this directory, and restore it when the task starts again.")
@click.option("--checkpoint-every", metavar="DURATION", help="[default: 10m]")
@click.option("--cache", is_flag=True, default=None, help="The task is deterministic: take its result from any run.")
@common.submit_key_option
@common.pool_options
@click.option(
    "--name",
    shell_complete=completion.runs,
    help="The run's name. Under an earlier run's, only what failed or changed runs again.",
)
@click.option("--each", "table", type=common.FILE, help="One task for each row of this CSV or TSV.")
@click.option("--columns", metavar="A,B", help="With --each, the table has no header, and these are its columns.")
@_repeated("--grid", metavar="NAME=A,B", help="A row for each combination of these values.")
@_repeated("--only", metavar="NAME", help="With --each or --grid, run only this row.")
@common.pack_option
@common.force_option
@common.detach_option
@common.supervise_options
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and print its submit keys instead.")
@common.json_option
def run(words: tuple[str, ...], typed: tuple[str, ...], columns: str | None, **flags: Any) -> int:
    """Run a task or a pipeline, once or for each row of a table.

    For one task, the exit status is the command's own, or 125 for any other failure. For a table or a pipeline it
    is 0 if all succeeded, else 1.
    """
    task_file, settings = _task_file(words), common.take_settings(flags)
    manner = {name: flags.pop(name) for name in _OF_THE_LAUNCH}
    rows = {name: flags.pop(name) for name in ("table", "only", "grid")}
    fields = engines.completed(api.read_fields(task_file, **flags), settings)
    tasks = api.task_list(fields, task_file, columns=() if columns is None else columns.split(","), **rows)
    tasks.words = typed
    return launch(tasks, settings, **manner)


def _task_file(words: tuple[str, ...]) -> Path | None:
    has_file = bool(words) and words[0].lower().endswith(TASK_FILE_SUFFIXES)
    if stray := words[has_file:]:
        raise api.InvalidInputError(f"{stray[0]!r} is not a .yaml or .toml task file. Put -- before the command.")
    return Path(words[0]) if has_file else None


def launch(tasks: "api.TaskList", settings: dict[str, Any], *, name: str | None, dry_run: bool, **flags: Any) -> int:
    """From tasks to a finished run. `shim docker run` ends here too."""
    name = tasks.run_name if name is None else name
    how = {"pack": flags.pop("pack", None) or 1, "force": flags.pop("force"), "relock": flags.pop("relock", False)}
    if dry_run:
        with common.executor("dry-run" if name is None else name, **settings) as pool:
            for text in pool.dry_run(tasks, **how, ask_the_store=name is not None):
                click.echo(json.dumps({"run": pool.name, "description": text}) if flags["as_json"] else text)
        return 0
    with common.executor(name, **settings) as pool, pool.resuming(tasks[0]) if name is None else nullcontext():
        try:
            run = pool.run(tasks, **how)
        except KeyboardInterrupt:
            api.log.info("Interrupted while submitting. The same command again takes up where this left off.")
            raise
        return leave_or_wait(run, as_many=bool(tasks.run_name), **flags)
