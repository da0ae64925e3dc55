"""How a run stands, for somebody who was not watching: what failed, why, and what to type next."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from shim.errors import some_of
from shim.formats import State, Status
from shim.launcher import Tracker
from shim.logs import printable
from shim.reports import why, wording

MOST_TROUBLES = 8
_TROUBLED = (State.FAILED, State.HELD)


class Account(NamedTuple):
    counts: str
    steps: list[str]
    troubles: list[list[str]]  # the lines of each. A task's own words are indented
    next_step: str


def account_of(tracker: Tracker, statuses: Sequence[Status]) -> Account:
    troubled = [status.task for status in statuses if status.state in _TROUBLED]
    troubles = [
        _with_others(lines, alike) for alike, lines in islice(why.explain(tracker, troubled), MOST_TROUBLES + 1)
    ]
    if troubles[MOST_TROUBLES:]:
        troubles[-1] = [f"Others failed in other ways. {wording.typed('why', tracker.keys.name)} explains them all."]
    steps = [wording.overview(members) for step, members in wording.by_step(statuses).items() if step]
    return Account(wording.tally(statuses), steps, troubles, wording.next_step(statuses))


def _with_others(lines: Sequence[str], alike: Sequence[Status]) -> list[str]:
    others = [f"The same goes for {some_of([status.task for status in alike[1:]])}."] if alike[1:] else []
    return [printable(line) for line in (*lines, *others)]
