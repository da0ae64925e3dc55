"""The loop of one run: look at the store and the scheduler, and take the next action of each member that has one."""

import concurrent.futures.thread  # noqa: F401 - its hook at exit must be registered first, to run after this one's
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from pydantic import SecretStr

from shim.errors import LackingError, SchedulerError, ShimError, StoreError, counted
from shim.formats import Cause, Ending, State, Status, UnreadableError
from shim.launcher import handover, overlaps, turns
from shim.launcher.decision import Decision
from shim.launcher.endings import ON_REQUEST, finalize, stop, stop_without_store
from shim.launcher.leftovers import remove_superseded
from shim.launcher.scheduler_view import Outage
from shim.launcher.services import Services
from shim.launcher.submit import alone, submit
from shim.launcher.tracker import Tracker
from shim.launcher.upkeep import Upkeep
from shim.launcher.wants import Request
from shim.logs import log
from shim.plan import CANCELLED_ON_REQUEST, Attempt
from shim.store import UnreachableError

STORE_INTERVALS = (0.25, 10.0)
SCHEDULER_INTERVALS = (2.0, 30.0)
ROUND_TRIP_SECONDS = 0.1  # of a poll's time, so much may be only the store's distance, and no work


def _between(bounds: tuple[float, float], value: float) -> float:
    return max(bounds[0], min(bounds[1], value))


class Launcher:
    """Safe to share between threads. It has no thread of its own: whoever waits turns the loop."""

    def __init__(self, services: Services, name: str) -> None:
        self.name = name
        self.tracker = Tracker(services, name)
        self.lock = threading.RLock()
        self.secrets: dict[str, Mapping[str, SecretStr]] = {}  # see SecretValues
        self.is_supervisor = False
        self._upkeep, self._store_outage = Upkeep(self.tracker), Outage("store")
        self._active_at = self._changed_at = time.monotonic()
        self._store_due = self._scheduler_due = self._submit_due = 0.0
        self._open_count = self._times_full = 0
        self._has_news = False  # a poll has learnt what no turn has yet acted on
        self._tainted: set[str] = set()  # the tasks under way that read a spoilt result
        self._reopened: list[str] = []  # those that had ended, and that this launcher has wanted again
        self._has_turned = False  # it has submitted or waited, and not only looked
        self._is_stuck = False  # the last turn could not act, as on a store that answers reads alone

    def submit(self, request: Request) -> Decision:
        with self.lock:
            decision = submit(self.tracker, self.tracker.services, request)
            asked = (*request.tasks, *request.unselected)
            self.secrets.update((task.name or "", task.secret_env) for task in asked if task.secret_env)
            if any(entry.source for _, entry in decision.now):
                self._submit_what_is_due()
            self._wake()
            return decision

    def retry(self, tasks: Sequence[str], how: turns.Retry) -> None:
        with self.lock:
            self.tracker.refresh()
            turns.retry(self.tracker, tasks, self.secrets, how)
            self._submit_what_is_due()
            self._wake()

    def _wake(self) -> None:
        self._has_turned = True
        if self.tracker.members.pending and self.tracker.members.of_kind:
            _owing.add(self)
        self._active_at = self._changed_at = time.monotonic()
        self._store_due, self._scheduler_due = 0, self._active_at + self._scheduler_interval(0)

    def look(self) -> None:
        """Learn the present state now. It writes nothing to the store or the queue."""
        with self.lock:
            began = time.monotonic()
            self.tracker.refresh()
            self._upkeep.clear_up(may_remove_jobs=False)
            self._has_news = True
            self._schedule(began)

    def poll(self) -> None:
        """Ask the store and the scheduler, if their turn has come. It writes nothing."""
        with self.lock:
            began = time.monotonic()
            if began >= self._store_due:
                with self._outlasting_an_outage():
                    self.tracker.refresh(ask_scheduler=began >= self._scheduler_due)
                    self._has_news = True
                    if not self._is_stuck:
                        self._store_outage.recovered()
                self._schedule(began)

    def turn(self) -> float:
        """Poll, and do what the news calls for. Returns the time until the next poll is due."""
        with self.lock:
            self._has_turned = True
            self.poll()
            if self._has_news:
                self._has_news, self._is_stuck = False, True
                with self._outlasting_an_outage():
                    finalize(self.tracker)
                    self._want_the_spoilt_again()
                    if self.is_supervisor:
                        self._want_the_lost_again()
                    self._submit_what_is_due()
                    self._upkeep.clear_up()
                    self._upkeep.renew_keys()
                    self._is_stuck = False
                    self._store_outage.recovered()
            return max(0, self._store_due - time.monotonic())

    def _want_the_spoilt_again(self) -> None:
        """And what has read them, each once it has ended. A reader runs again only if its inputs then differ."""
        tracker, members = self.tracker, self.tracker.members
        spoilt = [
            each for each in tracker.spoilt if tracker.is_member(each.name) and members[each.name].attempt is each
        ]
        for attempt in spoilt:
            log.info(f"{attempt.name}: {tracker.spoilt[attempt]} It runs again.")
        tainted = self._tainted | overlaps.with_readers(members, {each.name for each in spoilt})
        tried = {name: last for name in tainted if tracker.is_member(name) and (last := members[name].attempt)}
        ended = [name for name, last in tried.items() if last.has_ended]
        wanted = [name for name in ended if tracker.verdict(tried[name]).cause in (None, Cause.INPUT, Cause.LOST)]
        wanted = [name for name in wanted if tracker.verdict(tried[name]).state is not State.CANCELLED]
        for group in turns.by_manner([members[name] for name in wanted]):
            handover.want_again(tracker, group)
        self._tainted = tried.keys() - ended
        self._reopened += wanted

    def _want_the_lost_again(self) -> None:
        """Each once, since nobody is there to type `shim retry`."""

        def is_lost(attempt: Attempt) -> bool:
            return attempt.has_ended and self.tracker.verdict(attempt).cause is Cause.LOST

        tried = (each for each in self.tracker.members.values() if each.attempt and not each.has_left)
        lost = [each for each in tried if is_lost(each.attempts[-1]) and not any(map(is_lost, each.attempts[-2:-1]))]
        for group in turns.by_manner(lost):
            handover.want_again(self.tracker, group)

    def _submit_what_is_due(self) -> None:
        """Where a site limits queries, tasks that are due collect for as long, unless nothing else is under way."""
        tracker, now = self.tracker, time.monotonic()
        if now < self._submit_due and (self._open_count or self._times_full):
            return
        try:
            unsubmitted = {each.batch for each in tracker.members.open()} & tracker.scheduler_view.unsubmitted()
            if unsubmitted:
                with alone(tracker):
                    handover.reopen_abandoned(tracker, unsubmitted)
            if tracker.due():
                self._submit_due = now + (tracker.services.settings.poll_floor or 0)
                turns.submit_due(tracker, self.secrets)
        except handover.NoRoomError as error:
            self._back_off(str(error))
        except SchedulerError as error:
            tracker.scheduler_view.outage.failed(error)
        except LackingError:
            if not tracker.scheduler_view.is_supervised or self.is_supervisor:  # or else that one has what it takes
                raise
        else:
            self._times_full = 0
            if tracker.run_index.is_delayed:
                tracker.store.delete([tracker.keys.delay])
                tracker.run_index.is_delayed = False

    def _back_off(self, reason: str) -> None:
        """The store keeps the reason, for whoever else asks."""
        tracker = self.tracker
        if not self._times_full:
            log.info(f"{reason} Waiting for room for {len(tracker.due())} of the tasks.")
        tracker.store.write(tracker.keys.delay, f"{reason} It waits for room.".encode())
        tracker.run_index.is_delayed = True
        self._times_full += 1
        self._submit_due = time.monotonic() + self._scheduler_interval(2 ** min(self._times_full, 5))

    @contextmanager
    def _outlasting_an_outage(self) -> Iterator[None]:
        try:
            yield
        except UnreachableError as error:
            self._store_outage.failed(error)

    def _schedule(self, began: float) -> None:
        """Quick while things happen, slow when they do not, and seldom more than a tenth of the time.

        A third, while tasks wait for what the poll will tell.
        """
        now, open_count = time.monotonic(), len(self.tracker.members.open())
        if open_count != self._open_count:
            self._open_count, self._changed_at = open_count, now
        far_from_done, thrift = min(1, open_count / 50), 2 if self.tracker.members.pending else 10
        wanted = max((now - self._changed_at) / 20, thrift * (now - began - ROUND_TRIP_SECONDS), far_from_done)
        self._store_due = now + _between(STORE_INTERVALS, wanted)
        if began >= self._scheduler_due:
            backoff = 2 ** min(self.tracker.scheduler_view.outage.failures, 5)
            self._scheduler_due = now + self._scheduler_interval(max((now - self._active_at) / 20, backoff))

    def _scheduler_interval(self, wanted: float) -> float:
        floor = self.tracker.services.settings.poll_floor
        return max(_between(SCHEDULER_INTERVALS, wanted), floor or 0)

    def statuses(self, tasks: Sequence[str], *, most_reasons: int | None = None) -> list[Status]:
        with self.lock:
            return self.tracker.statuses(tasks, most_reasons=most_reasons)

    def ended(self, tasks: Sequence[str]) -> list[str]:
        """Those whose outcome is written down. Whoever is told may go and read the marker."""
        with self.lock:
            return list(filter(self.tracker.has_ended, tasks))

    def follow(self, tasks: Collection[str], timeout: float | None = None) -> Iterator[list[Status]]:
        """After each turn, the statuses of those tasks that had not ended before it. Ends when all have."""
        deadline, pending = time.monotonic() + (float("inf") if timeout is None else timeout), list(tasks)
        heard = len(self._reopened)
        while pending:
            pause, statuses = self.turn(), None
            if reopened := self._reopened[heard:]:
                heard, pending = heard + len(reopened), list(dict.fromkeys([*pending, *set(reopened) & set(tasks)]))
            with self._outlasting_an_outage():
                ended, statuses = set(self.ended(pending)), self.statuses(pending)
            if statuses:
                yield [status for status in statuses if status.task in ended or not status.state.is_final]
                pending = [task for task in pending if task not in ended]
            if pending and time.monotonic() >= deadline:
                raise TimeoutError(f"{len(pending)} tasks of {self.name} have not ended")
            if pending:
                time.sleep(max(0, min(pause, deadline - time.monotonic())))

    def cancel(self, tasks: Collection[str] | None) -> list[str]:
        """With None, every job of the run, even of a task that has left it. Returns the tasks that this stopped."""
        with self.lock:
            tracker = self.tracker
            try:
                tracker.refresh()
            except StoreError:
                if tasks is None or set(tasks).issuperset(each.name for each in tracker.members.open()):
                    stop_without_store(tracker.services, self.name)
                raise
            finalize(tracker)
            wanted = set(tracker.members if tasks is None else tasks)
            waiting = [each for each in tracker.waiting() if each.want.name in wanted]
            unfinished = [*(each.want.name for each in waiting), *(each.name for each in tracker.members.open())]
            # The waiting ones first, so that no other launcher submits them meanwhile.
            handover.end_pending(tracker, dict.fromkeys(waiting, Ending(State.CANCELLED, None, CANCELLED_ON_REQUEST)))
            stop(tracker, [each for each in tracker.members.open() if each.name in wanted], ON_REQUEST)
            return [n for n in unfinished if n in wanted and tracker.assessment(n).state is State.CANCELLED]

    def release_the_unsized(self) -> None:
        """Before the launcher that submitted them stops waiting. With no supervisor, nobody would be left to."""
        with self.lock:
            if self not in _owing:
                return
            _owing.remove(self)
            tracker = self.tracker
            if tracker.scheduler_view.is_supervised or tracker.services.state.orders_of(tracker.keys.id):
                return
            try:
                if count := len(tracker.unsized()):
                    tracker.sizer.holds_back = False
                    turns.submit_due(tracker, self.secrets)
                    log.info(f"Submitted the other {counted(count, 'task')} too, since nobody stays to size them.")
            except ShimError as error:
                log.warning(f"{error} Some tasks are not submitted yet. `shim wait {self.name}` carries the run on.")

    def leave(self, *, wait: bool = True) -> None:
        with self.lock:
            self._upkeep.leave(wait=wait)
            if self._has_turned:
                with suppress(StoreError):  # the next run then measures for itself
                    self.tracker.sizer.usages.remember()
            if wait:
                with suppress(UnreadableError):
                    remove_superseded(self.tracker)

    def discard(self) -> None:
        """Stop and delete a run that the shim made for its own ends."""
        tracker = self.tracker
        if tracker.batches_on_disk():  # a batch that the scheduler refused is not
            try:
                self.cancel(None)
            except SchedulerError as error:
                raise SchedulerError(f"{error}. Remove its jobs with `shim cancel {self.name}`.") from None
            self.leave()
        tracker.services.images.files.release(tracker.keys.id)
        tracker.store.delete(found.url for found in tracker.store.objects(tracker.keys.prefix))


def _release_at_exit() -> None:
    for launcher in list(_owing):
        launcher.release_the_unsized()


_owing: set[Launcher] = set()  # those that have left tasks waiting for their size
threading._register_atexit(_release_at_exit)  # type: ignore[attr-defined]  # with atexit's own, no thread could start
