"""The commands that tell of runs, and change nothing."""

import time
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from shim import api
from shim.api import wording
from shim.cli import common, completion

MOST_STATUSES = 50
MOST_REASONS = 20
MOST_SHOWN = 20
LIST_COLUMNS = ("run", "submitted", "tasks", "succeeded", "failed", "cancelled", "blocked", "stale", "open")


@click.command
@click.argument("address", metavar="[RUN[/TASK]]", required=False, shell_complete=completion.addresses)
@common.profile_option
@click.option("--all", "show_all", is_flag=True, help=f"List every task, even past {MOST_STATUSES}.")
@common.json_option
def status(address: str | None, profile: str | None, show_all: bool, as_json: bool) -> None:
    """Show the state of a run's tasks. It changes nothing in the store or the queue.

    With no run, it lists yours that are under way, and the latest that ended.
    """
    with common.executor(profile=profile) as pool:
        if address is not None:
            _print_tasks(pool.open(address), show_all=show_all, as_json=as_json)
        elif as_json:
            common.print_json(pool.recent())
        else:
            _print_recent(pool.recent())


def _print_recent(runs: list[dict[str, Any]]) -> None:
    def when(run: dict[str, Any]) -> str:
        if run["under_way"]:
            return "waits for `shim wait`" if run["needs_a_launcher"] else "under way"
        return time.strftime("ended %a %d %b %H:%M", time.localtime(run["last_change"]))

    if not runs:
        api.log.info("You have no run here. `shim list` shows everyone's, and `shim run` starts one.")
        return
    rows = ((run["run"], when(run), run["directory"] or "", run["summary"]) for run in runs)
    click.echo(api.table(("run", "state", "from", "tasks"), rows))
    api.log.info(f"Next: {runs[0]['next']}")


def _print_tasks(run: "api.Run", *, show_all: bool, as_json: bool) -> None:
    statuses = run.statuses(most_reasons=MOST_REASONS)
    if as_json:
        common.print_statuses(statuses)
        return
    if show_all or len(statuses) <= MOST_STATUSES:
        rows = [(s.task, s.state, wording.time_taken(s), s.host or "", wording.remark(s)) for s in statuses]
        click.echo(api.table(("task", "state", "time", "host", ""), rows))
    else:
        click.echo("\n".join([wording.overview(statuses), *wording.failures(statuses)]))
    if hold := run.supervisors_hold:
        click.echo(api.printable(hold))
    api.log.info(wording.last_line(statuses))


@common.run_command
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
@click.option("--all", "every_attempt", is_flag=True, help="Every attempt's logs, oldest first.")
@click.option("--bootstrap", is_flag=True, help="The bootstrap's own log instead.")
def logs(run: "api.Run", follow: bool, every_attempt: bool, bootstrap: bool) -> None:
    """Print a task's stdout to stdout, and its stderr to stderr."""
    jobs, streams = run.jobs(), ["log"] if bootstrap else ["out", "err"]
    if follow and len(jobs) > 1:
        raise api.InvalidInputError(f"Run {run.name} has {len(jobs)} tasks. Name one, like {jobs[0].id}.")
    one_by_one = ((job.name, job.logs(streams, follow=follow, every_attempt=every_attempt)) for job in jobs)
    for name, chunks in one_by_one if follow or every_attempt else run.logs(streams):
        if len(jobs) > 1:
            api.log.info(f"==> {name}")
        common.print_logs(chunks)


@common.run_command
@common.json_option
def why(run: "api.Run", as_json: bool) -> None:
    """Explain why a task waits or has failed, and what to type next. Tasks that fare alike are explained once."""
    if as_json:
        common.print_json(run.why())
        return
    for explanation, alike in groupby(run.why(), key=lambda row: row["why"]):
        click.echo("\n".join(map(api.printable, explanation.split("\n"))))
        if others := [row["task"] for row in alike][1:]:
            click.echo(f"The same goes for {api.some_of(others)}.")


@click.command
@click.argument("subject", metavar="RUN[/TASK]|FILE", shell_complete=completion.addresses_or_files)
@common.profile_option
@click.option("--all", "show_all", is_flag=True, help=f"Every task, even past {MOST_SHOWN}, and every file.")
@common.json_option
def show(subject: str, profile: str | None, show_all: bool, as_json: bool) -> None:
    """Show what was run, on what, and what came of it. That includes the image's digest, the hosts and core-hours.

    Of a fetched FILE or an s3:// object, it shows the task that made it, and says if it has been changed since.
    """
    with common.executor(profile=profile) as pool:
        origin = pool.show(subject) if _is_a_file(pool, subject) else None
        if as_json:
            common.print_json([origin] if origin else pool.open(subject).show())
        elif origin:
            click.echo(api.origin_in_words(origin, has_every_file=show_all))
        else:
            click.echo(pool.open(subject).describe(None if show_all else MOST_SHOWN))


def _is_a_file(pool: "api.Executor", subject: str) -> bool:
    """Where a file has a task's address for its path, the address counts, and ./ names the file."""
    if subject.startswith((".", "/", "s3:")) or subject.rstrip("/").count("/") > 1:
        return True
    return Path(subject).exists() and subject.rstrip("/") not in pool.addresses(subject.rstrip("/"))


@common.run_command
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, a row for each attempt.")
@common.json_option
@click.option("--html", type=common.FILE, help="Write a report with plots.")
@click.option("--all", "show_all", is_flag=True, help=f"Print every row of the tables, even past {MOST_SHOWN}.")
def stats(run: "api.Run", as_csv: bool, as_json: bool, html: Path | None, show_all: bool) -> None:
    """Report times and resource use, and what to ask for next time."""
    if as_csv and as_json:
        raise api.InvalidInputError("--csv and --json both print to stdout. Give one of them.")
    statistics = run.statistics()
    if html:
        try:
            html.write_text(statistics.render("html"), encoding="utf-8")
        except OSError as error:
            raise api.InvalidInputError(f"Cannot write {html}: {error.strerror}. Choose another place.") from None
        api.log.info(f"Wrote {html}.")
    if as_csv or as_json:
        click.echo(statistics.render("csv" if as_csv else "json"), nl=False)
    elif statistics.is_empty:
        api.log.info(statistics.nothing_yet)
    else:
        click.echo(statistics.render("text", None if show_all else MOST_SHOWN))


@click.command("list")
@common.profile_option
@common.json_option
def list_runs(profile: str | None, as_json: bool) -> None:
    """List the runs in the store, oldest first. It asks no scheduler: a task is `open` until its outcome is stored."""
    with common.executor(profile=profile) as pool:
        runs = pool.runs()
    if as_json:
        common.print_json(runs)
        return
    rows = (run | {"submitted": run["submitted"][:16].replace("T", " ")} for run in runs)
    click.echo(api.table(LIST_COLUMNS, ([str(row[column]) for column in LIST_COLUMNS] for row in rows)))
