"""`shim logs`"""

from typing import TYPE_CHECKING

import click

from shim.cli import common

if TYPE_CHECKING:
    from shim.run.run import Run


@click.command("logs")
@common.address_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
@click.option("--all", "every_attempt", is_flag=True, help="Every attempt's logs, oldest first.")
@click.option("--bootstrap", is_flag=True, help="The bootstrap's own log instead.")
@common.profile_option
def command(address: str, follow: bool, every_attempt: bool, bootstrap: bool, profile: str | None) -> None:
    """Print a task's stdout to stdout, and its stderr to stderr."""
    from shim.cli.outcome import copy_stream
    from shim.logs import log

    streams = ["log"] if bootstrap else ["out", "err"]
    with common.existing_run(address, common.settings_from(profile=profile)) as (run, tasks):
        if follow:
            _follow(run, run.only(tasks), streams)
            return
        for task in tasks:
            if len(tasks) > 1:
                log.info(f"==> {task}")
            if every_attempt:
                _print_attempts(run, task, streams)
            else:
                for stream in streams:
                    copy_stream(run, task, stream)


def _print_attempts(run: "Run", task: str, streams: list[str]) -> None:
    from shim.logs import log
    from shim.run.evidence import executions

    store, placement = run.tracker.store, run.tracker.ledger.current[task]
    for number, execution in enumerate(executions(store, placement), 1):
        log.info(f"==> attempt {number} ({execution})")
        for stream in streams:
            for chunk in store.chunks(placement.workdir.stream(stream, execution)):
                click.echo(chunk, nl=False, err=stream == "err")


def _follow(run: "Run", task: str, streams: list[str]) -> None:
    from shim.logs import log
    from shim.run.evidence import owner

    store, following, offsets = run.tracker.store, None, dict.fromkeys(streams, 0)
    for _ in run.follow([task]):
        placement = run.tracker.ledger.current[task]
        execution = owner(store, placement) or following
        if following and execution != following:
            log.info("==> the task has started again")
            offsets = dict.fromkeys(streams, 0)
        following = execution
        for stream in streams if following else ():
            for chunk in store.chunks(placement.workdir.stream(stream, following), offsets[stream]):
                offsets[stream] += len(chunk)
                click.echo(chunk, nl=False, err=stream == "err")
