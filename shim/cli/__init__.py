"""The `shim` command. Each subcommand is a module, imported only when it is used."""

import atexit
import gc
import importlib
import sys

import click

from shim.api import NOT_THE_COMMAND, ShimError

COMMANDS = {
    "run": "Run a task or a pipeline, once or for each row of a table.",
    "docker": "Run what you would have typed after `docker`.",
    "status": "Show the state of a run's tasks.",
    "wait": "Wait for a run to end.",
    "logs": "Print a task's output.",
    "why": "Explain why a task is waiting or has failed.",
    "shell": "Open a shell in a task's image, with its inputs.",
    "cancel": "Stop a run or one of its tasks.",
    "retry": "Run failed tasks again, from the stored record.",
    "fetch": "Download outputs and verify them.",
    "collect": "Join the tasks' JSON or CSV outputs into one table.",
    "show": "Show what was run, on what, and what came of it.",
    "stats": "Report times and resource use.",
    "list": "List the runs in the store.",
    "clean": "Delete finished runs from the store.",
    "init": "Write a commented settings file.",
    "doctor": "Check the settings, the store, the pool and a worker.",
    "sandbox": "Start or stop a private MinIO and HTCondor pool.",
    "nextflow": "Run a Nextflow pipeline on the pool.",
}


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"shim.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*COMMANDS.items()])


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="condor-shim")
def shim() -> None:
    """Run containerized tasks on an HTCondor pool, with their data in S3 or MinIO."""


def main() -> None:
    # What a launcher loads and plans lives until it exits. Searching that for garbage is a third of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        sys.exit(shim(prog_name="shim", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        click.echo(f"shim: {error.format_message()}", err=True)
    except ShimError as error:
        click.echo(f"shim: {error}", err=True)
    except OSError as error:
        click.echo(f"shim: {error.filename or 'this machine'}: {error.strerror or error}.", err=True)
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        click.echo(f"shim: {error.encoding} has no {character}. Use UTF-8 text, and set LC_ALL=C.UTF-8.", err=True)
    except click.Abort:
        sys.exit(130)
    sys.exit(NOT_THE_COMMAND)
