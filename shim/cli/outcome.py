"""Waiting for tasks, reporting how they ended, and choosing the exit status."""

import sys

import click

from shim import api
from shim.cli import common, wording
from shim.cli.progress import watch

INTERRUPTED = 130


def wait_and_report(run: "api.Run", *, as_json: bool, as_many: bool = False) -> int:
    """One task gives its own streams and exit code. Many give 0 if all succeeded, else 1."""
    try:
        statuses = watch(run)
        is_one = len(statuses) == 1 and not as_many
        if as_json:
            common.print_statuses(statuses)
        elif is_one:
            common.print_logs(run.jobs()[0].logs())
        run.wait()  # for the jobs to leave the queue, so that their keys can go
    except KeyboardInterrupt:
        wait, cancel = wording.typed("wait", run.name), wording.typed("cancel", run.name)
        api.log.info(f"Detached; the run goes on. Return with {wait}, or stop it with {cancel}.")
        sys.exit(INTERRUPTED)
    for line in () if is_one else wording.failures(statuses):
        api.log.info(line)
    if is_one and statuses[0].state is api.State.FAILED and sys.stderr.isatty():
        api.log.info(wording.change(statuses[0]))
    api.log.info(wording.last_line(statuses))
    return statuses[0].exit_status if is_one else int(any(s.state is not api.State.SUCCEEDED for s in statuses))


def report_detached(run: "api.Run", *, as_json: bool) -> int:
    if as_json:
        common.print_statuses(run.statuses())
    else:
        click.echo(run.name)
    api.log.info(f"Next: {wording.typed('wait', run.name)}")
    return 0
