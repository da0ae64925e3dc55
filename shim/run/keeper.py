"""What a launcher does for jobs that cannot do it themselves: last markers, fresh keys, cancelling, clearing up."""

import time
from collections import defaultdict
from collections.abc import Sequence

from shim.backends.protocol import Phase
from shim.errors import NOT_THE_COMMAND, SchedulerError, ShimError
from shim.logs import log
from shim.run import evidence
from shim.run.ledger import Filed, Placement
from shim.run.reconcile import Verdict
from shim.run.services import Services
from shim.run.tracker import Tracker
from shim.stage.jobdir import JobDirectory
from shim.store.client import Store, concurrently
from shim.store.credentials import job_keys
from shim.workdir.keys import RunKeys
from shim.workdir.notes import LAUNCHER, Note
from shim.workdir.states import Cause, State

LEAVING_SECONDS = 20
RENEW_SECONDS = 600
PROVEN_SECONDS = 120
WORTH_A_WORD = 500
CANCELLED = b"cancelled"


class Keeper:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._store = tracker.store
        self._ended_at: dict[str, float] = {}
        self._renew_at: dict[str, float] = {}

    def settle(self) -> None:
        """Write down the outcome of each task whose job has gone without leaving one."""
        tracker = self._tracker
        while tracker.unwritten:
            self._store.write(tracker.ledger.url_of(tracker.unwritten[-1]), b"")
            tracker.unwritten.pop()
        verdicts = {placement: tracker.verdict(placement) for placement in tracker.ledger.open()}
        dead = {placement: verdict for placement, verdict in verdicts.items() if verdict.state.is_final}
        self._conclude(dead)
        for filed, verdict in {p.filed: v for p, v in dead.items() if v.cause is Cause.IMAGE}.items():
            self._give_up_on_image(filed, verdict)

    def _give_up_on_image(self, filed: Filed, verdict: Verdict) -> None:
        others = [placement for placement in self._tracker.ledger.open() if placement.filed is filed]
        views = [self._tracker.view(placement) for placement in others]
        running_since = [view.since or time.time() for view in views if view.phase is Phase.RUNNING]
        # An image that has worked anywhere is not the fault.
        if others and not filed.has_started and min(running_since, default=time.time()) > time.time() - PROVEN_SECONDS:
            self._stop(others, verdict)
            log.warning(f"{verdict.reason} Stopped the other {len(others)} tasks that use it.")

    def cancel(self, placements: Sequence[Placement]) -> None:
        self._stop(placements, Verdict(State.CANCELLED, reason="Cancelled on request."))

    def fail(self, placements: Sequence[Placement], reason: str) -> None:
        self._conclude(dict.fromkeys(placements, Verdict(State.FAILED, cause=Cause.LOST, reason=reason)))

    def _stop(self, placements: Sequence[Placement], verdict: Verdict) -> None:
        tracker = self._tracker
        needed = {(p.filed, p.job) for p in set(tracker.ledger.open()) - set(placements)}
        needed_batches = {filed for filed, _ in needed}
        doomed: defaultdict[Filed, set[int]] = defaultdict(set)
        for placement in placements:
            if (placement.filed, placement.job) not in needed:
                doomed[placement.filed].add(placement.job)
        for filed, jobs in doomed.items():
            backend = tracker.services.backend_of(filed.submission)
            backend.cancel(filed.token, jobs if filed in needed_batches else None)
            if filed not in needed_batches:
                tracker.services.state.jobs(filed.token).remove_secrets()
        self._conclude(dict.fromkeys(placements, verdict))
        # A task whose pack goes on is stopped through the store: by its note, or if it has begun, by this.
        packed = [p for p in placements if (p.filed, p.job) in needed and tracker.view(p).phase is Phase.RUNNING]
        for placement in packed:
            if tracker.verdict(placement).state is verdict.state:
                self._store.write(placement.workdir.begin, CANCELLED)

    def _conclude(self, verdicts: dict[Placement, Verdict]) -> None:
        def conclude(placement: Placement) -> tuple[Note, str]:
            verdict = verdicts[placement]
            note = Note(placement.filed.token, placement.index, LAUNCHER, verdict.state, verdict.cause)
            own = self._mark(placement)
            reason = "" if own else verdict.reason or ""
            self._store.write(self._tracker.ledger.url_of(own or note), reason.encode())
            return own or note, reason

        if len(verdicts) > WORTH_A_WORD:
            log.info(f"Writing the markers of {len(verdicts)} tasks.")
        for note, reason in concurrently(conclude, list(verdicts)):
            self._tracker.take_note(note, reason)

    def _mark(self, placement: Placement) -> Note | None:
        """Write the marker of a task that left none. If it did after all, return its note."""
        store, workdir, marker = self._store, placement.workdir, str(NOT_THE_COMMAND).encode()
        if store.create(workdir.exitcode, marker):
            return None
        own = evidence.unwritten_note(store, placement)
        # What stands there may be a late success of an earlier submission, unless another run has since begun here.
        if not own and (evidence.owner(store, placement) or not store.head(workdir.begin)):
            store.write(workdir.exitcode, marker)
        return own

    def ended_batches(self) -> list[Filed]:
        """The batches that have ended and whose keys are still on this disk."""
        live = {placement.filed for placement in self._tracker.ledger.open()}
        return [filed for filed in self._tracker.batches_on_disk() if filed not in live]

    def clear_up(self, *, may_remove_jobs: bool = True) -> None:
        """Delete the directories of batches that have ended, once their jobs no longer read them."""
        services = self._tracker.services
        for filed in self.ended_batches():
            if self._tracker.sightings.is_queued(filed):
                lingered = time.monotonic() - self._ended_at.setdefault(filed.token, time.monotonic())
                if lingered < LEAVING_SECONDS or not may_remove_jobs:
                    continue
                try:
                    services.backend_of(filed.submission).cancel(filed.token)
                except SchedulerError as error:
                    log.debug("a finished job stays in the queue", error=str(error))
            services.state.jobs(filed.token).remove()

    def renew_keys(self) -> None:
        """HTCondor reads the keys again at every start, so jobs that are still queued get the new ones."""
        for filed in self._tracker.batches_on_disk():
            directory = self._tracker.services.state.jobs(filed.token)
            if time.time() >= self._renew_at.get(filed.token, 0) and directory.keys.exists():
                try:
                    expires = issue_keys(self._store, directory)
                except (ShimError, FileNotFoundError) as error:
                    log.warning(f"Cannot renew the jobs' keys. {error}")
                    expires = None
                lifetime = expires - time.time() if expires else float("inf")
                self._renew_at[filed.token] = time.time() + max(1, min(RENEW_SECONDS, lifetime / 10))


def cancel_unrecorded(services: Services, name: str) -> int:
    """Stop a run whose record cannot be read, and delete its keys. Returns how many batches were found."""
    run = RunKeys(services.settings.required_root, name)
    queued = services.backend.poll(run)
    for token in queued:
        services.backend.cancel(token)
    tokens = {*queued, *services.state.tokens_of(run.id)}
    for token in tokens:
        services.state.jobs(token).remove()
    return len(tokens)


def issue_keys(store: Store, directory: JobDirectory) -> float | None:
    """Write current keys for a batch. Returns when they expire."""
    address, policy = directory.read_grant()
    keys = job_keys(store, policy)
    directory.write_keys(address | keys.variables, keys.expires)
    return keys.expires
