"""One Batch queue: a thread that does all the slow work of one Executor, so that no request waits for the pool."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from shim.api import Executor, InvalidInputError, Job, ShimError, State, Status, Task, log

TURN_SECONDS = 0.5
GATHER_SECONDS = 5.0  # the longest that a steady stream of submissions is held up, to go as one
SUBMIT_PAUSES = (2.0, 10.0, 30.0, 60.0)  # between tries, while the store or the schedd does not answer


@dataclass
class Ticket:
    """A task that the queue has taken on. `status` is the latest known, and costs nothing to read."""

    task: Task
    status: Status
    job: Job | None = None
    is_unwanted: bool = False

    def end(self, state: State, reason: str) -> None:
        self.status = replace(self.status, state=state, reason=reason)


class JobQueue:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._lock = threading.Lock()
        self._open: list[Ticket] = []
        self._last_arrival = 0.0
        self._last_complaint = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name=executor.name, daemon=True)
        self._thread.start()

    def add(self, task: Task) -> Ticket:
        status = Status(run=self.executor.name, task=task.name or "", state=State.QUEUED, workdir=task.workdir or "")
        ticket = Ticket(task, status)
        with self._lock:
            self._open.append(ticket)
            self._last_arrival = time.monotonic()
        return ticket

    def close(self) -> None:
        """Cancel whatever has not ended."""
        self._closing.set()
        self._thread.join()
        if count := len(self._unended()):
            log.info(f"Cancelling {count} unfinished {'job' if count == 1 else 'jobs'}.")
        try:
            self.executor.shutdown(cancel_futures=True)
        except ShimError as error:
            log.error(f"{error} Jobs may be left: run `shim cancel {self.executor.name}`.")

    def _unended(self) -> list[Ticket]:
        with self._lock:
            self._open = [ticket for ticket in self._open if not ticket.status.state.is_final]
            return list(self._open)

    def _work(self) -> None:
        while not self._closing.wait(TURN_SECONDS):
            try:
                self._submit(self._gather())
                self._follow([ticket for ticket in self._unended() if ticket.job])
            except ShimError as error:  # a failed query is stale knowledge, never a failed task
                self._complain(error)
            except Exception as error:  # if this thread died, Nextflow would wait for ever
                self._give_up(self._unended(), f"The shim failed: {error!r}")

    def _gather(self) -> list[Ticket]:
        """The tickets to submit, once no more are arriving."""
        deadline = time.monotonic() + GATHER_SECONDS
        while (pause := min(self._last_arrival + TURN_SECONDS, deadline) - time.monotonic()) > 0:
            time.sleep(pause)
        waiting = [ticket for ticket in self._unended() if not ticket.job]
        for ticket in waiting:
            if ticket.is_unwanted or self._closing.is_set():
                ticket.end(State.CANCELLED, "Cancelled before it was submitted.")
        return [ticket for ticket in waiting if not ticket.status.state.is_final]

    def _submit(self, tickets: Sequence[Ticket]) -> None:
        if not tickets:
            return
        try:
            jobs = self._map_patiently([ticket.task for ticket in tickets])
        except ShimError as error:
            if isinstance(error, InvalidInputError) and (half := len(tickets) // 2):
                # One bad task refuses them all, so halve them until it stands alone.
                self._submit(tickets[:half])
                self._submit(tickets[half:])
            else:
                self._give_up(tickets, f"Not submitted: {error}")
        else:
            for ticket, job in zip(tickets, jobs, strict=True):
                ticket.job = job

    def _map_patiently(self, tasks: Sequence[Task]) -> list[Job]:
        """Trying again is safe: a task that did get through is known by its name."""
        for pause in SUBMIT_PAUSES:
            try:
                return self.executor.map(tasks)
            except InvalidInputError:
                raise
            except ShimError as error:
                self._complain(error)
                if self._closing.wait(pause):
                    raise
        return self.executor.map(tasks)

    def _give_up(self, tickets: Sequence[Ticket], reason: str) -> None:
        for ticket in tickets:
            ticket.end(State.FAILED, reason)
        # A submit that failed half-way may have left jobs, which nobody would be waiting for.
        names = {ticket.status.task for ticket in tickets}
        with suppress(Exception):
            if strays := [job for job in self.executor.attach(self.executor.name) if job.name in names]:
                self.executor.cancel(strays)

    def _follow(self, tickets: Sequence[Ticket]) -> None:
        if not tickets:
            return
        if unwanted := [ticket.job for ticket in tickets if ticket.job and ticket.is_unwanted]:
            self.executor.cancel(unwanted)
        self.executor.poll()
        for ticket in tickets:
            assert ticket.job
            before, ticket.status = ticket.status, ticket.job.status()
            if ticket.status.state is State.HELD and before.state is not State.HELD:
                log.warning(f"{ticket.status.address} is held. {ticket.status.reason or ''}")

    def _complain(self, error: ShimError) -> None:
        if str(error) != self._last_complaint:
            self._last_complaint = str(error)
            log.warning(f"{error} Will try again.")
