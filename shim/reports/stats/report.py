"""The HTML report: one file, with no script and no request."""

from datetime import UTC, datetime
from heapq import nlargest

from jinja2 import Environment, PackageLoader, StrictUndefined

from shim.reports.stats import plots, recipe, tables
from shim.reports.stats.attempts import Outcome
from shim.reports.stats.summary import Summary

MOST_ROWS = 200
SLOWEST = 10


def as_html(summary: Summary, what: recipe.Recipe | None = None) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    mishaps = [attempt for attempt in summary.attempts if attempt.outcome is not Outcome.SUCCEEDED]
    measured = (attempt for attempt in summary.attempts if attempt.timing)
    return templates.get_template("report.html.j2").render(
        summary=summary,
        submitted=datetime.fromtimestamp(min(attempt.submitted for attempt in summary.attempts), UTC),
        tables=tables,
        mishaps=mishaps,
        slowest=nlargest(SLOWEST, measured, key=lambda attempt: attempt.timing.busy if attempt.timing else 0),
        timeline=plots.Timeline(summary),
        concurrency=plots.Concurrency(summary),
        durations=plots.HostDurations(summary.hosts),
        plots=plots,
        recipe=recipe,
        what=what,
        MOST_ROWS=MOST_ROWS,
    )
