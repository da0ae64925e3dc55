"""Waiting for a run: showing it meanwhile, reporting how it ended, and choosing the exit status."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from shim import api
from shim.api import State, Status, format_duration, log, wording
from shim.cli import common

INTERRUPTED = 130
if TYPE_CHECKING:
    from rich.console import RenderableType

ACTIVITY_SECONDS = 2
LINE_PER_CHANGE_UP_TO = 500
COUNTS_EVERY_SECONDS = 10
FIRST_EXPLANATION_SECONDS = 30


def leave_or_wait(run: "api.Run", *, as_json: bool, as_many: bool = False, **leaving: Any) -> int:
    """`leaving` holds those of --detach, --supervise and --notify that the command has."""
    notify, detach = leaving.get("notify"), leaving.get("detach")
    if leaving.get("supervise") or notify or (detach and run.needs_a_launcher):
        try:
            run.supervise(notify=notify)
        except api.SchedulerError as error:
            api.log.warning(str(error))
            run.detach()
    elif not detach:
        return _wait_and_report(run, as_json=as_json, as_many=as_many)
    if as_json:
        common.print_statuses(run.statuses())
    else:
        click.echo(run.name)
    api.log.info(f"Next: {wording.typed('wait', run.name)}")
    return 0


def _wait_and_report(run: "api.Run", *, as_json: bool, as_many: bool) -> int:
    """One task gives its own streams and exit code. Many give 0 if all succeeded, else 1."""
    try:
        with api.handling_signals((signal.SIGHUP, signal.SIGTERM) if run.needs_a_launcher else (), _interrupt):
            statuses = watch(run)
        is_one = len(statuses) == 1 and not as_many
        if as_json:
            common.print_statuses(statuses)
        elif is_one:
            common.print_logs(run.jobs()[0].logs())
        run.wait()  # for the jobs to leave the queue, so that their keys can go
    except KeyboardInterrupt:
        run.detach()
        wait, cancel = wording.typed("wait", run.name), wording.typed("cancel", run.name)
        api.log.info(f"Detached; the run goes on. Return with {wait}, or stop it with {cancel}.")
        if run.needs_a_launcher and not run.is_supervised:
            api.log.info(f"Its other tasks start only while a launcher waits: `shim wait {run.name} --supervise`.")
        sys.exit(INTERRUPTED)
    with suppress(api.StoreError):  # the run's outcome does not depend on it
        for line in run.oversized():
            api.log.info(line)
    for line in () if is_one else wording.failures(statuses):
        api.log.info(line)
    first = statuses[0]
    if is_one and first.state is api.State.FAILED and (sys.stderr.isatty() or first.exit_code in (126, 127)):
        api.log.info(wording.change(first))
    api.log.info(wording.last_line([*statuses, *run.stale_elsewhere()]))
    return first.exit_status if is_one else int(any(s.state is not api.State.SUCCEEDED for s in statuses))


def _interrupt(number: int, _: object) -> None:
    """A login that is dropped is to leave the run as Ctrl-C does."""
    if number == signal.SIGHUP:  # a write to the terminal would fail
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    raise KeyboardInterrupt


def watch(run: "api.Run") -> list[Status]:
    """Wait for the tasks to end, and return their final statuses."""
    statuses = {status.task: status for status in run.statuses()}
    said = {status.task: _gist(status) for status in statuses.values() if status.state.is_final}
    silence = _Silence(run)
    with _display(run) as display:
        for latest in run.follow():
            statuses.update((status.task, status) for status in latest)
            changed = [s for s in latest if said.get(s.task) != _gist(s) and not _only_waits(s)]
            said.update((status.task, _gist(status)) for status in changed)
            display.show(statuses, changed)
            silence.check(broken=bool(changed))
    return list(statuses.values())


def _only_waits(status: Status) -> bool:
    return status.state is State.WAITING and status.reason in (None, api.SIZING)


def _gist(status: Status) -> tuple[State, str | None]:
    return status.state, status.reason


@contextmanager
def _display(run: "api.Run") -> Iterator["_Lines | _Live"]:
    if not sys.stderr.isatty() or api.is_logging_json():
        yield _Lines()
        return
    live = _Live(run)
    with live.screen:
        yield live


class _Lines:
    def __init__(self) -> None:
        self._counted_at = 0.0

    def show(self, statuses: dict[str, Status], changed: Sequence[Status]) -> None:
        if len(statuses) <= LINE_PER_CHANGE_UP_TO:
            for each in changed:
                log.info(wording.change(each), run=each.run, task=each.task, state=each.state, cause=each.cause)
        elif changed and time.monotonic() - self._counted_at > COUNTS_EVERY_SECONDS:
            self._counted_at = time.monotonic()
            log.info("; ".join([wording.overview(statuses.values()), *wording.failures(statuses.values())]))


class _Live:
    def __init__(self, run: "api.Run") -> None:
        from rich.console import Console
        from rich.live import Live

        self._run, self._began = run, time.monotonic()
        self._summary: list[str] = []
        self._failures: list[str] = []
        self._rows: list[Status] = []
        self._activities: dict[str, str] = {}
        self._ask_at = self._began
        self.screen = Live(self, console=Console(stderr=True), transient=True, redirect_stdout=False)

    def show(self, statuses: dict[str, Status], changed: Sequence[Status]) -> None:
        self._summary = [wording.overview(statuses.values())]
        self._failures = list(wording.failures(statuses.values()))
        under_way = [s for s in statuses.values() if not s.state.is_final and s.state is not State.WAITING]
        under_way.sort(key=lambda s: (s.state is not State.HELD, s.state is State.QUEUED))
        self._rows = under_way[: api.SCREENFUL]
        if (now := time.monotonic()) >= self._ask_at:
            self._activities = self._run.activities(self._rows)
            self._ask_at = now + max(ACTIVITY_SECONDS, 10 * (time.monotonic() - now))

    def __rich__(self) -> "RenderableType":
        """Drawn again several times a second, so that the clocks run between polls."""
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        rows = Table.grid(padding=(0, 2))
        for status in self._rows:
            busy = self._activities.get(status.task, "") if status.state is State.RUNNING else ""
            cells = (f"  {status.task}", status.state, wording.age(status), status.host or "", status.reason or busy)
            rows.add_row(*(Text(api.printable(cell)) for cell in cells), style="yellow" if status.reason else "")
        heading = "   ".join([self._run.name, format_duration(time.monotonic() - self._began), *self._summary])
        return Group(Text(heading, "bold"), rows, *(Text(f"  {line}", "red") for line in self._failures))


class _Silence:
    """Says why nothing is happening, at ever longer intervals."""

    def __init__(self, run: "api.Run") -> None:
        self._run = run
        self._since, self._patience = time.monotonic(), FIRST_EXPLANATION_SECONDS

    def check(self, *, broken: bool) -> None:
        if broken:
            self._since, self._patience = time.monotonic(), FIRST_EXPLANATION_SECONDS
        quiet_for = time.monotonic() - self._since
        if quiet_for < self._patience:
            return
        self._patience += min(3600, 3 * self._patience)
        if not (pending := self._run.awaited()):
            return
        if all(status.state is State.QUEUED for status in pending):
            with suppress(api.SchedulerError):  # the poll has already warned of it
                first = pending[0]
                log.info(f"{first.task}: Queued for {wording.age(first)}. {self._run.why_queued(first.task)}")
        elif not sys.stderr.isatty():
            log.info(f"Still {wording.counts(pending)} after {format_duration(quiet_for)} more.")
            for task, words in self._run.activities(pending).items():
                log.info(api.printable(f"  {task}: {words}"))
