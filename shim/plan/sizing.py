"""What a request of `auto` comes to, and how many tasks may go before that is known. Sizes are bytes."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from shim.task import GIB, MIB

PILOTS = 5
PATIENCE_SECONDS = 120
MOST_RERUNS = 0.25  # of the jobs, since a rerun also costs a core and a wait
BOOTSTRAP_MEMORY = 40 * MIB  # it shares the slot, and uploads logs while the command runs


def memory_for(peak: float) -> int:
    return rounded_up(max(1.25 * peak, peak + BOOTSTRAP_MEMORY))


def disk_for(used: float) -> int:
    """Disk is looked at seldom, so temporary files go unseen."""
    return max(GIB, rounded_up(2 * used))


def rounded_up(size: float) -> int:
    unit = 128 * MIB if size <= GIB else GIB // 2 if size <= 8 * GIB else GIB
    return math.ceil(size / unit) * unit


def first_request(needs: Sequence[int], generous: int, pack: int = 1) -> int:
    """The one that reserves least in all, where a job that outgrows it runs again with a generous one."""
    ordered = sorted(needs)
    second = max(generous, ordered[-1])

    def reruns(request: int) -> float:
        return 1 - (bisect_right(ordered, request) / len(ordered)) ** pack

    bearable = (request for request in ordered if reruns(request) <= MOST_RERUNS)
    return min(bearable, key=lambda request: request + reruns(request) * second)


class Pilots(NamedTuple):
    """The tasks of a kind that went first."""

    queued: int = 0
    running: int = 0
    failed: int = 0
    succeeded: int = 0
    quiet_seconds: float = 0  # since one was submitted or ended


def room(pilots: Pilots, measured: int) -> float:
    """How many more may go now. `measured` counts the successes of earlier submissions and runs too."""
    under_way = pilots.queued + pilots.running
    tried, is_slow = under_way + pilots.failed + pilots.succeeded, pilots.quiet_seconds >= PATIENCE_SECONDS
    if measured >= PILOTS:
        return math.inf
    if tried < PILOTS:
        return PILOTS - tried
    if under_way and not is_slow:
        return 0
    if pilots.succeeded:
        return math.inf
    # They have all failed, or they take long and the pool has room. As many again go.
    return 0 if pilots.queued else tried
