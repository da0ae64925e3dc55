"""Python functions on the pool, through the standard library's own interface."""

import concurrent.futures
import concurrent.futures.thread  # so that its hook at exit is registered before an executor's, and so runs after
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from shim.api.job import TaskFailedError
from shim.errors import InvalidInputError, SchedulerError, counted
from shim.formats import State, Status
from shim.functions.calls import Call, Calls, Outcome
from shim.launcher import Launcher, Services
from shim.launcher.naming import fresh_name
from shim.logs import log
from shim.settings import load_settings
from shim.store import UnreachableError, concurrently

Flags = Mapping[str, Any] | None
P = ParamSpec("P")
T = TypeVar("T")
QUIET_SECONDS = 0.2
GATHER_SECONDS = 5.0  # the longest that a steady stream of calls is held up, to go as one
FIRST_EXPLANATION_SECONDS = 30


class FunctionExecutor(concurrent.futures.Executor):
    """Runs each call as a task. Keyword arguments are that task's fields, such as `pip` and `memory`.

    With no `image`, `conda` or `pip`, the calls run in a copy of this Python's environment.
    Under the name of an earlier run, a call that has finished is not made again. Results are pickles, so use only a
    store that you trust.
    """

    _max_workers = 1000  # how many calls Dask makes at once

    def __init__(
        self, name: str | None = None, *, pack: int = 1, python: str = "python3", settings: Flags = None, **fields: Any
    ) -> None:
        if pack < 1:
            raise InvalidInputError(f"pack is {pack}. It counts the calls in a job, so give 1 or more.")
        chosen = load_settings(**settings or {})
        self.name, self._pack, self._calls = name or fresh_name(), pack, Calls(python, fields, chosen)
        self._launcher = Launcher(Services(chosen), self.name)
        self._changed = threading.Condition()
        self._unsent: list[tuple[Call, Future[Any]]] = []
        self._sent: dict[str, tuple[Call, Future[Any]]] = {}
        self._last_call = 0.0
        self._is_sending = self._is_closing = self._is_announced = False
        self._explain_at, self._patience = 0.0, FIRST_EXPLANATION_SECONDS
        self._thread = threading.Thread(target=self._work, name=self.name, daemon=True)
        self._thread.start()
        _open.add(self)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Returns at once. Calls that are made close together share one submission."""
        future: Future[T] = Future()
        with self._changed:
            if self._is_closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            try:
                self._unsent.append((self._calls.of(fn, args, kwargs), future))
            except Exception as error:  # what cannot be sent fails by itself, as in a process pool
                future.set_exception(error)
            self._last_call = time.monotonic()
            self._changed.notify_all()
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """Your modules are looked at once for all the calls, unless an iterable is lazy and so may change them."""
        if not all(hasattr(each, "__len__") for each in iterables):
            return super().map(fn, *iterables, **options)  # with no lock, since it may wait for other calls
        with self._changed:
            self._calls.unchanging = {}
            try:
                return super().map(fn, *iterables, **options)
            finally:
                self._calls.unchanging = None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Without `wait`, it returns once every call is submitted. The tasks go on even if this process ends."""
        _open.discard(self)
        with self._changed:
            self._is_closing = True
            unsent = [future for _, future in self._unsent]
            self._changed.notify_all()
        if cancel_futures:
            for future in unsent:
                future.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not (self._unsent or self._is_sending))
        if cancel_futures:
            self._cancel_calls_not_started()
        if not wait:
            self._launcher.release_the_unsized()
        else:
            try:
                self._thread.join()
            except KeyboardInterrupt:
                self._say_what_goes_on()
                raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._detach()
        else:
            self.shutdown()

    def _detach(self) -> None:
        self.shutdown(wait=False)
        with suppress(SchedulerError, UnreachableError):
            self._stop_the_cancelled()
        self._say_what_goes_on()

    def _say_what_goes_on(self) -> None:
        if count := sum(not future.done() for _, future in list(self._sent.values())):
            log.info(
                f"Detached, with {counted(count, 'call')} under way. The same program takes them up under the name "
                f"{self.name!r}, and `shim cancel {self.name}` stops them."
            )

    def _cancel_calls_not_started(self) -> None:
        with self._launcher.lock, suppress(SchedulerError, UnreachableError):
            if sent := dict(self._sent):
                self._launcher.look()
            for status in self._launcher.statuses(list(sent), most_reasons=0):
                if status.state in (State.QUEUED, State.HELD, State.WAITING):
                    sent[status.task][1].cancel()
            self._stop_the_cancelled()

    def _stop_the_cancelled(self) -> None:
        with self._launcher.lock:
            if cancelled := {name: future for name, (_, future) in list(self._sent.items()) if future.cancelled()}:
                self._launcher.cancel(cancelled)
            for name in cancelled:
                self._settle(name, Outcome(None))

    def _work(self) -> None:
        pause: float | None = None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or (self._is_closing and not self._sent), pause)
                if self._is_closing and not (self._unsent or self._sent):
                    break
            self._send()
            try:
                pause = self._follow() if self._sent else None
            except (SchedulerError, UnreachableError):  # the poll has warned of it
                pause = GATHER_SECONDS
            except Exception as error:  # if this thread died, its callers would wait for ever
                for name in list(self._sent):
                    self._settle(name, Outcome(error))
        try:
            self._launcher.release_the_unsized()
            self._launcher.leave()
        finally:
            self._launcher.tracker.services.close()
            self._calls.close()

    def _send(self) -> None:
        deadline = time.monotonic() + GATHER_SECONDS
        with self._changed:
            while (rest := min(self._last_call + QUIET_SECONDS, deadline) - time.monotonic()) > 0:
                self._changed.wait(rest)
            taken, self._unsent, self._is_sending = self._unsent, [], True
        failure = None
        wanted = {call.task.name or "": (call, future) for call, future in taken if not future.cancelled()}
        try:
            if wanted:
                calls = [call for call, _ in wanted.values()]
                self._launcher.submit(self._calls.request(self._launcher.tracker, calls, self._pack))
                self._sent.update(wanted)
                self._note_news()
        except Exception as error:
            failure = error
        refused = [future for call, future in taken if failure or call.task.name not in wanted]
        with self._changed:
            self._is_sending = False
            self._changed.notify_all()
        for future in refused:
            _resolve(future, Outcome(failure))

    def _note_news(self) -> None:
        if not self._is_announced:
            log.info(f"The calls belong to the run {self.name}.", run=self.name)
        self._is_announced, self._patience = True, FIRST_EXPLANATION_SECONDS
        self._explain_at = time.monotonic() + self._patience

    def _follow(self) -> float:
        launcher = self._launcher
        with suppress(SchedulerError):  # it is tried again, and meanwhile the other calls go on
            self._stop_the_cancelled()
        pause = launcher.turn()
        ended = launcher.statuses(launcher.ended(list(self._sent)))
        for status, outcome in zip(ended, concurrently(self._outcome, ended), strict=True):
            self._settle(status.task, outcome)
            self._note_news()
        if time.monotonic() > self._explain_at:
            self._explain_the_wait()
        return min(pause, 1)

    def _explain_the_wait(self) -> None:
        self._patience += min(3600, 3 * self._patience)
        self._explain_at = time.monotonic() + self._patience
        with self._launcher.lock:
            statuses = self._launcher.statuses(list(self._sent), most_reasons=0)
            if statuses and not any(status.state is State.RUNNING for status in statuses):
                first = statuses[0]
                reason = first.reason or self._launcher.tracker.explain_idle(first.task)
                log.info(f"{first.address} is {first.state}. {reason}")

    def _outcome(self, status: Status) -> Outcome:
        try:
            call, _ = self._sent[status.task]
            return self._calls.outcome_of(self._launcher.tracker, call, status) or Outcome(TaskFailedError(status))
        except UnreachableError:
            raise
        except Exception as error:
            return Outcome(error)

    def _settle(self, name: str, outcome: Outcome) -> None:
        if sent := self._sent.pop(name, None):
            _resolve(sent[1], outcome)


def _resolve(future: Future[Any], outcome: Outcome) -> None:
    """A future stays pending until here, so that `cancel` can stop a task that is running."""
    if future.set_running_or_notify_cancel():
        (future.set_exception if outcome.is_error else future.set_result)(outcome.value)


def _finish_at_exit() -> None:
    """As a process pool does, unless the program was interrupted."""
    for executor in list(_open):
        executor.__exit__(getattr(sys, "last_type", None))


_open: WeakSet[FunctionExecutor] = WeakSet()
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]  # with atexit's own, no thread could start
