"""Statistics from notes and records made up for the purpose."""

import csv
import io
import json
import re
from html.parser import HTMLParser
from itertools import count

import pytest
from hypothesis import given, settings, strategies as st

from shim.formats.keys import RunKeys
from shim.formats.notes import LAUNCHER, Note
from shim.formats.states import Cause, State
from shim.formats.submission import Batch, Entry, Manner, Submission, Want
from shim.launcher.run_index import RunIndex
from shim.reports.stats import statistics, tables
from shim.reports.stats.attempts import every_attempt, read_attempts
from shim.reports.stats.statistics import as_html
from shim.reports.stats.summary import Summary
from shim.task import Task
from shim.task.units import MIB

START = 1_800_000_000


class MadeUpRun:
    """The little of a tracker and of a store that statistics read. Times count from START."""

    def __init__(self):
        self.run_index = RunIndex(self, RunKeys("s3://bucket/", "run"))
        self.store, self.members, self.objects = self, self.run_index.members, {}
        self._numbers = count(1)

    def read(self, url, limit):
        return self.objects.get(url, b"")

    def submit(self, *names, at=0, **fields):
        definition = Task(command="true", **fields).model_dump_json(exclude_defaults=True)
        number = next(self._numbers)
        wants, batch = [Want(name, definition, {}) for name in names], Batch(f"t{number}", 1, list(map(Entry, names)))
        submission = Submission(Manner("host", "condor", None, None, {}), wants=wants, batches=[batch])
        self.run_index.add_submission(number, submission, START + at)

    def note(self, name, at, state, cause=None, exit_code=None, execution=LAUNCHER):
        placed = self.members[name].last
        cause = cause and Cause(cause)
        self.run_index.add_note(
            Note(placed.batch.token, placed.index, execution, State(state), cause, exit_code, START + at)
        )

    def end(self, name, at, state="succeeded", cause=None, exit_code=None, *, seconds=(1, 5, 2), peak=0, **more):
        """An execution's note and record. Returns the record's address."""
        placed = self.members[name].last
        execution = f"{placed.batch.token}-{next(self._numbers)}"
        self.note(name, at, state, cause, exit_code, execution)
        record = {
            "format": 1,
            "token": placed.batch.token,
            "execution": execution,
            "host": "e1",
            "staging": "fetch",
            "state": state,
            "cause": cause,
            "exit_code": exit_code,
            "peak_memory_kb": peak * 1024,
            **{f"{phase}_ms": round(1000 * s) for phase, s in zip(("fetch", "run", "upload"), seconds, strict=True)},
            "disk_kb": 0,
            "slot_memory_mb": 0,
            "slot_disk_kb": 0,
            **more,
        }
        self.objects[url := placed.workdir.record(execution)] = json.dumps(record).encode()
        return url

    def summary(self):
        return Summary("run", read_attempts(self, every_attempt(self, self.members)))


@pytest.fixture
def run():
    return MadeUpRun()


def first_step(run):
    both = (table(run.summary().steps) for table in (tables.step_times, tables.step_costs))
    return {heading: cell for header, rows in both for heading, cell in zip(header, rows[0], strict=True)}


def test_the_queue_time_is_what_the_phases_leave(run):
    run.submit("a", "b", "c")
    run.end("a", at=28)
    run.end("b", at=32, seconds=(1, 7, 2))
    run.end("c", at=60, seconds=(3, 15, 2))
    step, summary = first_step(run), run.summary()
    assert [step[key] for key in ("queued", "fetch", "run median/max", "upload")] == [
        "22s",
        "1.0s",
        "7.0s / 15s",
        "2.0s",
    ]
    assert (summary.per_minute, summary.most_at_once, summary.all.busy) == (3, 2, 38)


@settings(deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(-2, 30), st.floats(0, 40)), min_size=1, max_size=5))
def test_no_time_is_negative_whatever_the_store_rounds(executions):
    run = MadeUpRun()
    run.submit("a", at=0.9)
    for written, seconds in executions:
        run.end("a", at=written, state="queued", seconds=(0, seconds, 0))
    summary = run.summary()
    for attempt in summary.attempts:
        assert attempt.submitted <= attempt.timing.started <= attempt.ended
        assert min(attempt.timing.phases.values()) >= 0
    assert all(running >= 0 for _, running in summary.concurrency)
    assert "Timeline" in as_html(summary)


def test_every_attempt_counts_and_only_successes_set_the_medians(run):
    run.submit("a")
    run.end("a", at=100, state="queued", seconds=(1, 90, 0))
    run.end("a", at=110, state="queued", cause="command", exit_code=3, seconds=(1, 1, 0))
    run.end("a", at=130)
    summary = run.summary()
    assert [(a.number, tables.outcome(a), a.timing.queued) for a in summary.attempts] == [
        (1, "evicted", 9),
        (2, "failed (exit 3)", 8),
        (3, "succeeded", 12),
    ]
    assert summary.wasted == 93
    assert first_step(run)["run median/max"] == "5.0s / 5.0s"


def test_what_the_launcher_concluded_is_counted_once(run):
    run.submit("stopped", "lost", "raced")
    run.end("stopped", at=11, state="queued")
    run.note("stopped", 10, "cancelled")
    run.end("lost", at=12, state="queued")
    run.note("lost", 500, "failed", "lost")
    run.end("raced", at=13)
    run.note("raced", 13, "cancelled")
    summary = run.summary()
    assert [(a.task, tables.outcome(a)) for a in summary.attempts] == [
        ("stopped", "cancelled"),
        ("lost", "evicted"),
        ("raced", "succeeded"),
        ("lost", "failed (lost)"),
    ]
    assert list(tables.caveats(summary)) == ["Counted, but with no record of times: 1 attempt."]


@pytest.mark.parametrize("body", [b"", b"{cut"])
def test_an_attempt_without_a_readable_record_still_counts(run, body):
    run.submit("a")
    run.objects[run.end("a", at=10)] = body
    assert (first_step(run)["ok"], first_step(run)["queued"]) == ("1", "-")
    assert "no record of times" in as_html(run.summary())


def test_the_pause_before_a_retry_does_not_lower_the_throughput(run):
    run.submit("a")
    run.end("a", at=10, state="failed", cause="command", exit_code=1)
    run.submit("a", at=86400)
    run.end("a", at=86420)
    summary = run.summary()
    assert (summary.clock.total, summary.clock.pauses, summary.per_minute) == (30, [10], 2)


def test_tasks_are_grouped_by_step_or_else_by_request(run):
    run.submit("S1", "S2", memory="1G")
    run.submit("big", memory="8G")
    run.submit("x", memory="1G", env={"SHIM_STEP": "align"})
    run.submit("y", memory="2G", env={"SHIM_STEP": "align"})
    for name in run.members:
        run.end(name, at=10)
    assert {step.name: len(step.attempts) for step in run.summary().steps} == {"S1 .. S2": 2, "big": 1, "align": 2}


@pytest.mark.parametrize(
    ("asked", "ending", "advice"),
    [
        ({"memory": "512M"}, {"peak": 84}, "memory: 128M"),
        ({"memory": "512M"}, {"peak": 0}, ""),
        ({"memory": "512M"}, {"peak": 380}, ""),
        ({"memory": "512M"}, {"peak": 500}, "memory: 640M"),
        ({"memory": "64M"}, {"peak": 5}, ""),
        ({"memory": "64G"}, {"peak": 9000}, "memory: 11G"),
        ({"memory": "512M"}, {"peak": 5, "state": "failed", "cause": "command"}, ""),
        ({"memory": "512M"}, {"peak": 5, "state": "failed", "cause": "memory", "slot_memory_mb": 2048}, "memory: 4G"),
        ({"disk": "50G"}, {"disk_kb": 900 * 1024}, "disk: 2G"),
        ({"disk": "50G"}, {"disk_kb": 0}, ""),
        ({}, {"disk_kb": 5}, ""),
        ({"disk": "3G"}, {"state": "failed", "cause": "disk"}, "disk: 6G"),
    ],
)
def test_advice(run, asked, ending, advice):
    run.submit("a", **asked)
    run.end("a", at=10, **ending)
    assert first_step(run)["try"] == advice


def test_a_raised_request_that_sufficed_is_advised(run):
    run.submit("a", memory="512M")
    run.end("a", at=10, state="queued", cause="memory", peak=100, slot_memory_mb=512)
    run.end("a", at=30, peak=600, slot_memory_mb=1024)
    assert run.summary().steps[0].suggested_memory == 1024 * MIB


def test_names_stay_text_in_the_csv(run):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", 'a,"b"', "plain"]
    run.submit(*names, env={"SHIM_STEP": "\t=2"})
    for number, name in enumerate(names):
        run.end(name, at=10 + number)
    rows = list(csv.DictReader(io.StringIO(statistics.as_csv(run.summary()))))
    assert [row["task"] for row in rows] == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", 'a,"b"', "plain"]
    assert (rows[0]["step"], rows[0]["queued_seconds"], rows[0]["peak_memory_bytes"]) == ("'\t=2", "2.0", "")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_in_the_report_and_it_loads_nothing(run):
    name, step, host = '"><img src=x>', "</title><script>1</script>", "<b onclick=1>{{ 7 * 7 }}"
    run.submit(name, env={"SHIM_STEP": step})
    run.end(name, at=10, host=host)
    html = as_html(run.summary())
    page = Page(html)
    assert {name, step, host} <= set(page.texts)
    assert not {"img", "script", "b", "link"} & set(page.tags)
    assert not {"src", "href", "onclick"} & page.attributes
    assert not re.search(r"url\(|@import|https?:", html)
    assert page.tags.count("svg") == 3


def test_the_report_of_ten_thousand_tasks_stays_small(run):
    names = [f"S{number}" for number in range(10_000)]
    run.submit(*names)
    for number, name in enumerate(names):
        ending = {"state": "failed", "cause": "command", "exit_code": 1} if number % 20 == 0 else {}
        run.end(name, at=100 + number / 5, seconds=(3, 40 + number % 30, 4), host=f"e{number % 401}", **ending)
    html = as_html(run.summary())
    assert "10,000 attempts at 10,000 tasks: 9,500 succeeded, 500 failed." in html
    assert len(html) < 2 * MIB
    assert len(Page(html).tags) < 8000
