"""One run, as the CLI and the Python API both use it."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from shim.errors import InvalidInputError, StoreError, some_of
from shim.logs import log
from shim.run.bundles import changed_since
from shim.run.keeper import LEAVING_SECONDS, Keeper, cancel_unrecorded
from shim.run.ledger import Placement
from shim.run.services import Services
from shim.run.sightings import Outage
from shim.run.staging import Request
from shim.run.status import Status
from shim.run.submitter import Submitter
from shim.run.tracker import Tracker
from shim.store.failures import UnreachableError
from shim.task import Task
from shim.workdir.states import State

STORE_INTERVALS = (0.25, 10.0)
SCHEDULER_INTERVALS = (2.0, 30.0)


def split_address(address: str) -> tuple[str, str | None]:
    """`RUN` or `RUN/TASK`."""
    run, _, task = address.partition("/")
    return run, task.rstrip("/") or None


def _between(bounds: tuple[float, float], value: float) -> float:
    return max(bounds[0], min(bounds[1], value))


def _by_submission(placements: Iterable[Placement]) -> list[list[Placement]]:
    groups = defaultdict(list)
    for placement in placements:
        groups[id(placement.filed.submission)].append(placement)
    return list(groups.values())


class Run:
    """Safe to share between threads. It has no thread of its own: whoever waits does the polling."""

    def __init__(self, services: Services, name: str) -> None:
        self.name = name
        self.tracker = Tracker(services, name)
        self._keeper = Keeper(self.tracker)
        self._submitter = Submitter(self.tracker, self._keeper)
        self._lock = threading.RLock()
        self._store_outage = Outage("store")
        self._active_at = self._changed_at = time.monotonic()
        self._store_due = self._scheduler_due = 0.0
        self._open_count = 0
        self._owes_writes = False  # read-only polls must not use up every turn

    def submit(self, request: Request) -> int:
        with self._lock:
            count = self._submitter.submit(request)
            self._active_at = self._changed_at = time.monotonic()
            self._store_due, self._scheduler_due = 0, self._active_at + SCHEDULER_INTERVALS[0]
            return count

    def retry(self, tasks: Sequence[str], changes: Mapping[str, Any], pack: int | None = None) -> None:
        """Submit from the stored record alone. `changes` apply to the tasks that have failed or were cancelled."""
        with self._lock:
            placements = [self.tracker.ledger.current[task] for task in tasks]
            if changed := changed_since(self.tracker.keys.root, (placement.entry for placement in placements)):
                log.warning(
                    f"{some_of(changed)} changed since it was submitted, and `shim retry` uses the stored copy. "
                    f"To use the new one, repeat the `shim run` command with --name {self.name}."
                )
            for group in _by_submission(placements):
                submission = group[0].filed.submission
                self._resubmit(group, submission.home or submission.settings, changes, pack)
            self.tracker.refresh()

    def _resubmit(
        self, placements: Sequence[Placement], stored: dict[str, Any], changes: Mapping[str, Any], pack: int | None
    ) -> None:
        """The `stored` settings fill in what this launcher's own leave unset."""

        def task_of(placement: Placement) -> Task:
            has_failed = self.tracker.verdict(placement).state in (State.FAILED, State.CANCELLED)
            return placement.entry.task.replace(**changes) if changes and has_failed else placement.entry.task

        filed, settings = placements[0].filed, self.tracker.services.settings
        bundles = {placement.entry.name: placement.entry.bundles or {} for placement in placements}
        home = filed.submission.home or filed.submission.settings
        request = Request(list(map(task_of, placements)), pack or filed.batch.pack, bundles=bundles, home=home)
        is_switched = "backend" in settings.model_fields_set and settings.backend != stored["backend"]
        if is_switched or settings.model_fields_set & {"schedd", "pool"}:
            stored = stored | {"schedd": None, "pool": None}
        with Services(settings.over(stored)) as services:
            Run(services, self.name).submit(request)

    def look(self) -> None:
        """Learn the present state, and write nothing to the store or the queue."""
        with self._lock:
            self.tracker.refresh()
            self._keeper.clear_up(may_remove_jobs=False)

    def statuses(self, tasks: Sequence[str], *, most_reasons: int | None = None) -> list[Status]:
        with self._lock:
            return self.tracker.statuses(tasks, most_reasons=most_reasons)

    def ended(self, tasks: Sequence[str]) -> list[str]:
        """Those whose outcome is written down. Whoever is told may go and read the marker."""
        with self._lock:
            return [task for task in tasks if self.tracker.ledger.current[task].has_ended]

    def poll(self, *, read_only: bool = False) -> float:
        """Ask the store and the scheduler, if their turn has come, and act on it. Returns the time to the next turn."""
        with self._lock:
            began = time.monotonic()
            if not read_only and self._owes_writes:
                self._store_due = 0
            if began >= self._store_due:
                self._owes_writes = read_only
                try:
                    self._take_turn(began >= self._scheduler_due, read_only)
                except UnreachableError as error:
                    self._store_outage.failed(error)
                else:
                    self._store_outage.recovered()
                self._schedule(began)
            return max(0, self._store_due - time.monotonic())

    def _take_turn(self, ask_scheduler: bool, read_only: bool) -> None:
        self.tracker.refresh(ask_scheduler=ask_scheduler)
        if not read_only:
            self._keeper.settle()
            self._keeper.clear_up()
            self._keeper.renew_keys()
            self._resume_abandoned()

    def _schedule(self, began: float) -> None:
        """Quick while things happen, slow when they do not, and seldom more than a tenth of the time."""
        now, open_count = time.monotonic(), len(self.tracker.ledger.open())
        if open_count != self._open_count:
            self._open_count, self._changed_at = open_count, now
        self._store_due = now + _between(STORE_INTERVALS, max((now - self._changed_at) / 20, 10 * (now - began)))
        if began >= self._scheduler_due:
            backoff = 2 ** min(self.tracker.sightings.outage.failures, 5)
            self._scheduler_due = now + _between(SCHEDULER_INTERVALS, max((now - self._active_at) / 20, backoff))

    def _resume_abandoned(self) -> None:
        seems_unsubmitted, is_ours = self.tracker.sightings.seems_unsubmitted, self._submitter.is_ours_to_resume
        abandoned = [p for p in self.tracker.ledger.open() if seems_unsubmitted(p.filed) and is_ours(p.filed)]
        for group in _by_submission(abandoned):
            try:
                self._resubmit(group, group[0].filed.submission.settings, {}, None)
            except InvalidInputError as error:
                self._keeper.fail(group, f"It could not be submitted: {error}")
            self.tracker.refresh()

    def follow(self, tasks: Collection[str], timeout: float | None = None) -> Iterator[list[Status]]:
        """After each poll, the statuses of those tasks that had not ended before it. Ends when all have."""
        deadline, pending = time.monotonic() + (float("inf") if timeout is None else timeout), list(tasks)
        while pending:
            pause = self.poll()
            try:
                ended = set(self.ended(pending))
                statuses = self.statuses(pending)
            except UnreachableError as error:
                self._store_outage.failed(error)
            else:
                yield [status for status in statuses if status.task in ended or not status.state.is_final]
                pending = [task for task in pending if task not in ended]
            if pending and time.monotonic() >= deadline:
                raise TimeoutError(f"{len(pending)} tasks of {self.name} have not ended")
            if pending:
                time.sleep(max(0, min(pause, deadline - time.monotonic())))

    def cancel(self, tasks: Collection[str]) -> list[str]:
        """Returns the tasks that this stopped."""
        with self._lock:
            wanted = set(tasks)
            try:
                self.tracker.refresh()
            except StoreError:
                if wanted.issuperset(placement.entry.name for placement in self.tracker.ledger.open()):
                    cancel_unrecorded(self.tracker.services, self.name)
                raise
            self._keeper.settle()
            stopped = [placement for placement in self.tracker.ledger.open() if placement.entry.name in wanted]
            self._keeper.cancel(stopped)
            return [p.entry.name for p in stopped if self.tracker.verdict(p).state is State.CANCELLED]

    def leave(self, *, wait: bool = True) -> None:
        """Wait the moment that finished jobs take to leave the queue, so that their keys can be deleted."""
        deadline, pause = time.monotonic() + LEAVING_SECONDS + 1, 0.1
        with self._lock:
            while (ended := self._keeper.ended_batches()) and time.monotonic() < deadline:
                self.tracker.sightings.query(dict.fromkeys(ended, ()))
                self._keeper.clear_up()
                if not wait:
                    break
                if self._keeper.ended_batches():
                    time.sleep(pause)
                    pause = min(1, pause * 1.3)

    def explain_idle(self, task: str) -> str:
        with self._lock:
            filed = self.tracker.ledger.current[task].filed
            return self.tracker.services.backend_of(filed.submission).explain_idle(filed.token)

    def only(self, tasks: Sequence[str]) -> str:
        if len(tasks) > 1:
            raise InvalidInputError(f"Run {self.name} has {len(tasks)} tasks. Name one, like {self.name}/{tasks[0]}.")
        return tasks[0]
