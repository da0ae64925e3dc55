"""Submitting the tasks that are neither under way nor done."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from filelock import FileLock, Timeout

from shim.errors import refuse_all, some_of
from shim.formats.keys import WorkdirKeys
from shim.formats.states import State
from shim.inputs.claims import Claim
from shim.inputs.resolve import Request, resolve
from shim.logs import log
from shim.store.listings import Listings
from shim.store.progress import with_progress
from shim.submit import reuse
from shim.submit.batching import by_requirements
from shim.submit.handover import Handover
from shim.submit.leftovers import Leftovers
from shim.submit.outgoing import prepare
from shim.submit.reuse import Candidate
from shim.track.finalize import finalize
from shim.track.tracker import Tracker


def submit(tracker: Tracker, request: Request) -> int:
    """Returns how many tasks it submitted."""
    services, run, handover = tracker.services, tracker.keys, Handover(tracker)
    by_requirements(
        ((task, None) for task in request.tasks), services.settings, request.pack
    )  # refuses before any upload
    with _alone(tracker), Claim(tracker.store, run.root, "use") as claim:
        candidates = list(map(Candidate.of, resolve(tracker.store, run, request, claim)))
        while needed := _needed(tracker, handover, candidates):
            leftovers = _leftovers(tracker, needed)
            batches = prepare(services, run, [_sparing(each, leftovers) for each in needed], request.pack)
            if handover.carry_out(batches, list(leftovers.values()), request.home):
                break
    return len(needed)


@contextmanager
def _alone(tracker: Tracker) -> Iterator[None]:
    lock = FileLock(tracker.services.state.run_lock(tracker.keys.id))
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.info(f"Waiting for another launcher to finish submitting to {tracker.keys.name}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _needed(tracker: Tracker, handover: Handover, candidates: Sequence[Candidate]) -> list[Candidate]:
    tracker.run_index.read_new_submissions()
    if not any(each.entry.name in tracker.run_index.current for each in candidates):
        return list(candidates)
    tracker.run_index.refresh()
    unconfirmed = {each.batch for each in tracker.run_index.open() if not each.batch.was_submitted}
    abandoned = {batch for batch in unconfirmed if handover.is_ours_to_resume(batch) and handover.disown(batch)}
    tracker.refresh()
    finalize(tracker)
    conflicts: list[str] = []
    earlier = filter(None, (tracker.run_index.current.get(each.entry.name) for each in candidates))
    listings = Listings(tracker.store, [each.workdir.prefix for each in earlier if each.has_succeeded])

    def why(each: Candidate) -> str | None:
        if not (submitted := tracker.run_index.current.get(each.entry.name)):
            return "new"
        verdict = tracker.verdict(submitted)
        if verdict.note and verdict.state is State.SUCCEEDED:
            return reuse.why_stale(tracker.store, listings, submitted, verdict.note, each)
        if verdict.state.is_final:
            return "it failed" if verdict.state is State.FAILED else "it was cancelled"
        if submitted.batch in abandoned:
            return "its launcher stopped before submitting it"
        if changed := reuse.why_changed(tracker.store, submitted, each):
            address = f"{tracker.keys.name}/{each.entry.name}"
            conflicts.append(f"{address} is still {verdict.state}, and {changed}. Wait for it, or `shim cancel` it.")
        return None

    reasons = with_progress("Checking earlier results", why, candidates)
    refuse_all(conflicts)
    _announce(tracker, candidates, reasons)
    return [each for each, reason in zip(candidates, reasons, strict=True) if reason]


def _announce(tracker: Tracker, candidates: Sequence[Candidate], reasons: Sequence[str | None]) -> None:
    groups = defaultdict(list)
    for each, reason in zip(candidates, reasons, strict=True):
        if reason:
            heading = "New" if reason == "new" else f"Running again, since {reason}"
        elif tracker.status(each.entry.name).state.is_final:
            heading = "Already done"
        else:
            heading = "Still under way, so attaching"
        groups[heading].append(each.entry.name)
    for heading, tasks in groups.items():
        log.info(f"{heading}: {some_of(tasks)}")


def _leftovers(tracker: Tracker, needed: Sequence[Candidate]) -> dict[str, Leftovers]:
    """By task name, for the work directories that may have been used before."""
    run_index, store = tracker.run_index, tracker.store
    used = run_index.current if run_index.last_number else set(store.folders(tracker.keys.prefix))
    workdirs = {
        each.entry.name: WorkdirKeys(each.resolved.workdir, each.entry.own_markers)
        for each in needed
        if each.entry.workdir or each.entry.name in used
    }
    listings = Listings(store, [workdir.prefix for workdir in workdirs.values()])
    found = with_progress(
        "Reading the work directories", partial(Leftovers.read, store, listings), list(workdirs.values())
    )
    return dict(zip(workdirs, found, strict=True))


def _sparing(candidate: Candidate, leftovers: Mapping[str, Leftovers]) -> Candidate:
    found = leftovers.get(candidate.entry.name)
    return Candidate(found.sparing(candidate.resolved), candidate.entry) if found else candidate
