"""Stopping tasks that have not ended."""

from collections import defaultdict
from collections.abc import Sequence

from shim.backends.protocol import Phase
from shim.formats.keys import RunKeys
from shim.formats.states import State
from shim.services import Services
from shim.track.last_markers import conclude
from shim.track.reconcile import Verdict
from shim.track.run_index import SubmittedBatch, SubmittedTask
from shim.track.tracker import Tracker

ON_REQUEST = Verdict(State.CANCELLED, reason="Cancelled on request.")
_CANCELLED = b"cancelled"


def stop(tracker: Tracker, tasks: Sequence[SubmittedTask], verdict: Verdict) -> None:
    needed_jobs = {(other.batch, other.job) for other in set(tracker.run_index.open()) - set(tasks)}
    needed_batches = {batch for batch, _ in needed_jobs}
    doomed: defaultdict[SubmittedBatch, set[int]] = defaultdict(set)
    for submitted in tasks:
        if (submitted.batch, submitted.job) not in needed_jobs:
            doomed[submitted.batch].add(submitted.job)
    for batch, jobs in doomed.items():
        tracker.services.backend_of(batch.submission).cancel(batch.token, jobs if batch in needed_batches else None)
        if batch not in needed_batches:
            tracker.services.state.jobs(batch.token).remove_secrets()
    conclude(tracker, dict.fromkeys(tasks, verdict))
    # A task whose pack goes on is stopped through the store: by its note, or if it has begun, by this.
    for submitted in tasks:
        goes_on = (submitted.batch, submitted.job) in needed_jobs and tracker.view(submitted).phase is Phase.RUNNING
        if goes_on and tracker.verdict(submitted).state is verdict.state:
            tracker.store.write(submitted.workdir.begin, _CANCELLED)


def stop_without_store(services: Services, name: str) -> int:
    """Stop a run whose index cannot be read, and delete its keys. Returns how many batches were found."""
    run = RunKeys(services.settings.required_root, name)
    queued = services.backend.poll(run)
    for token in queued:
        services.backend.cancel(token)
    tokens = {*queued, *services.state.tokens_of(run.id)}
    for token in tokens:
        services.state.jobs(token).remove()
    return len(tokens)
