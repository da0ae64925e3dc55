"""Waiting for tasks, reporting how they ended, and choosing the exit status."""

import sys
from collections.abc import Sequence

import click

from shim.cli import wording
from shim.cli.common import print_json
from shim.cli.progress import watch
from shim.logs import log
from shim.run.results import read_stream
from shim.run.run import Run
from shim.workdir.states import State

INTERRUPTED = 130


def wait_and_report(run: Run, tasks: Sequence[str], *, as_json: bool, as_many: bool = False) -> int:
    """One task gives its own streams and exit code. Many give 0 if all succeeded, else 1."""
    is_one = len(tasks) == 1 and not as_many
    try:
        statuses = watch(run, tasks)
        if as_json:
            print_json(statuses)
        elif is_one:
            copy_stream(run, tasks[0], "out")
            copy_stream(run, tasks[0], "err")
        run.leave()
    except KeyboardInterrupt:
        wait, cancel = wording.typed("wait", run.name), wording.typed("cancel", run.name)
        log.info(f"Detached; the run goes on. Return with {wait}, or stop it with {cancel}.")
        return INTERRUPTED
    for line in () if is_one else wording.failures(statuses):
        log.info(line)
    if is_one and statuses[0].state is State.FAILED and sys.stderr.isatty():
        log.info(wording.change(statuses[0]))
    log.info(wording.last_line(statuses))
    return statuses[0].exit_status if is_one else int(any(s.state is not State.SUCCEEDED for s in statuses))


def report_detached(run: Run, tasks: Sequence[str], *, as_json: bool) -> int:
    if as_json:
        print_json(run.statuses(tasks))
    else:
        click.echo(run.name)
    log.info(f"Next: {wording.typed('wait', run.name)}")
    return 0


def copy_stream(run: Run, task: str, stream: str) -> None:
    """A task's stdout to stdout, and its stderr to stderr, byte for byte."""
    for chunk in read_stream(run.tracker, task, stream):
        click.echo(chunk, nl=False, err=stream == "err")
