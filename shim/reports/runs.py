"""The runs under the root: all of them in counts, or the user's own that matter now."""

import time
from collections import Counter
from typing import Any

from shim.launcher import Services, Tracker, every_run
from shim.launcher.upkeep import Upkeep
from shim.launcher.wants import origin_here
from shim.reports import wording
from shim.task.names import RUN_NAME

LATEST_ENDED = 5
_STATES = ("succeeded", "failed", "cancelled", "blocked", "stale", "open")


def list_runs(services: Services) -> list[dict[str, Any]]:
    return [_counts(tracker) for tracker in sorted(every_run(services), key=lambda t: t.run_index.first_submitted)]


def _counts(tracker: Tracker) -> dict[str, Any]:
    found = [tracker.assessment(name).state for name in tracker.members.present()]
    states = Counter(state if state.is_final else "open" for state in found)
    submitted = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(tracker.run_index.first_submitted))
    counts = {state: states[state] for state in _STATES}
    return {"run": tracker.keys.name, "submitted": submitted, "tasks": len(found), **counts}


def recent_runs(services: Services) -> list[dict[str, Any]]:
    """Those under way, and then the latest that ended, each the newest first."""
    user = origin_here().partition(":")[0]
    own = [tracker for tracker in every_run(services) if user in _users(tracker, user) and tracker.members.present()]
    for tracker in (each for each in own if _is_under_way(each) or each.batches_on_disk()):
        tracker.refresh()  # its jobs may have died
        Upkeep(tracker).clear_up(may_remove_jobs=False)
    own.sort(key=lambda tracker: -tracker.run_index.last_change)
    under_way = list(filter(_is_under_way, own))
    ended = [tracker for tracker in own if tracker not in under_way][:LATEST_ENDED]
    return [_standing(tracker) for tracker in (*under_way, *ended)]


def _users(tracker: Tracker, otherwise: str) -> set[str]:
    """The first two releases did not record who submitted."""
    return {(member.want.origin or otherwise).partition(":")[0] for member in tracker.members.values()}


def _is_under_way(tracker: Tracker) -> bool:
    return bool(tracker.waiting()) or not all(tracker.verdict(each).state.is_final for each in tracker.members.open())


def _standing(tracker: Tracker) -> dict[str, Any]:
    statuses = tracker.statuses(tracker.members.present(), most_reasons=0)
    is_stalled = bool(tracker.due()) and not tracker.scheduler_view.is_supervised
    latest = max(tracker.members.values(), key=lambda member: member.changed_in)
    return _counts(tracker) | {
        "under_way": _is_under_way(tracker),
        "needs_a_launcher": is_stalled,
        "last_change": tracker.run_index.last_change,
        "directory": (latest.want.origin or "").partition(":")[2] or None,
        "summary": wording.overview(statuses),
        "next": wording.next_step(statuses),
    }


def addresses(services: Services, start: str) -> list[str]:
    name, slash, _ = start.partition("/")
    runs = [run for run in services.store.folders(services.settings.required_root) if RUN_NAME.fullmatch(run)]
    if not (slash and name in runs):
        return [run for run in runs if run.startswith(start)]
    tracker = Tracker(services, name)
    tracker.run_index.read_new_submissions()
    wants = [tracker.members[task].want for task in tracker.members.present()]
    found = dict.fromkeys(f"{name}/{each}" for want in wants for each in (want.step, want.name) if each)
    return [address for address in found if address.startswith(start)]
