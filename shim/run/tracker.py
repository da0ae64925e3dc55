"""The state of every task in a run, kept up to date from the store and the scheduler. It never writes to either."""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from shim.backends.protocol import JobView, Phase
from shim.errors import InvalidInputError, did_you_mean
from shim.run import evidence
from shim.run.ledger import Filed, Ledger, Placement
from shim.run.reconcile import Verdict, deciding_note, reconcile
from shim.run.services import Services
from shim.run.sightings import Sightings
from shim.run.status import CLEANED, Status
from shim.store.client import concurrently
from shim.task import names
from shim.workdir.keys import RunKeys
from shim.workdir.notes import LAUNCHER, Note
from shim.workdir.records import MAX_RECORD_BYTES
from shim.workdir.states import Cause, State

FEW_TASKS = 20


class Tracker:
    def __init__(self, services: Services, name: str) -> None:
        try:
            self.keys = RunKeys(services.settings.required_root, names.run_name(name))
        except ValueError as error:
            raise InvalidInputError(str(error)) from None
        self.services = services
        self.store = services.store
        self.ledger = Ledger(self.store, self.keys)
        self.sightings = Sightings(services, self.keys)
        self._owners: dict[Placement, str | None] = {}
        self._reasons: dict[str, str] = {}
        self._searched: set[Placement] = set()
        self._flaws: dict[Placement, str | None] = {}  # of the successes that were checked
        self.unwritten: list[Note] = []  # notes that executions died before writing

    def refresh(self, *, ask_scheduler: bool = True) -> None:
        self.ledger.refresh()
        if not ask_scheduler:
            return
        if self.sightings.query(self._awaited()):
            # Most jobs that have left the queue wrote their note since the listing.
            self.ledger.refresh()
            for filed, jobs in self._awaited().items():
                self.sightings.trace(filed, jobs)
            self._search_markers()

    def _awaited(self) -> dict[Filed, set[int]]:
        """The jobs with a task that has no final note. A batch whose keys are still on this disk is asked after too."""
        awaited: dict[Filed, set[int]] = {filed: set() for filed in self.batches_on_disk()}
        for placement in self.ledger.open():
            awaited.setdefault(placement.filed, set()).add(placement.job)
        return awaited

    def batches_on_disk(self) -> list[Filed]:
        return [filed for token, filed in self.ledger.batches.items() if self.services.state.jobs(token).path.exists()]

    def _search_markers(self) -> None:
        dead = [
            p
            for p in self.ledger.open()
            if p not in self._searched and self.view(p).phase in (Phase.ENDED, Phase.REMOVED)
        ]
        might_have_run = [p for p in dead if self.view(p).host or self.view(p).cause is Cause.LOST]
        for note in filter(None, concurrently(lambda p: evidence.unwritten_note(self.store, p), might_have_run)):
            self.ledger.add_note(note)
            self.unwritten.append(note)
        self._searched.update(dead)

    def view(self, placement: Placement) -> JobView:
        return self.sightings.view(placement.filed, placement.job)

    def verdict(self, placement: Placement) -> Verdict:
        notes, view = placement.notes, self.view(placement)
        finished = sum(note.state.is_final and note.execution != LAUNCHER for note in notes)
        if finished > 1 and placement not in self._owners:
            self._owners[placement] = evidence.owner(self.store, placement)
        has_turn = view.phase is Phase.RUNNING and self._has_turn(placement)
        verdict = reconcile(notes, view, has_turn=has_turn, owner=self._owners.get(placement))
        if flaw := self._flaws.get(placement):
            return Verdict(State.FAILED, None, Cause.LOST, f"Its job reported a success, but {flaw}.", verdict.note)
        return replace(verdict, reason=CLEANED) if placement.filed.is_cleaned and verdict.exit_code == 0 else verdict

    def check_successes(self, tasks: Collection[str], *, all_of_them: bool) -> None:
        """At two requests each. A note with a body vouches for its record, so among many those are believed."""

        def flaw(placement: Placement) -> str | None:
            return evidence.flaw_in_success(placement.workdir, notes[placement], self.store.head)

        placements = (p for p in map(self.ledger.current.__getitem__, tasks) if p.has_ended and p not in self._flaws)
        notes = {
            placement: note
            for placement in placements
            if (note := self.verdict(placement).note) and note.exit_code == 0 and (all_of_them or not note.has_body)
        }
        self._flaws.update(zip(notes, concurrently(flaw, list(notes)), strict=True))

    def _has_turn(self, placement: Placement) -> bool:
        before = self.ledger.placements[placement.filed.token][
            placement.job * placement.filed.batch.pack : placement.index
        ]
        # One that failed and is to be tried again waits for the pack's next start.
        return all(p.has_ended or (any(note.cause for note in p.notes) and not placement.notes) for p in before[::-1])

    def status(self, name: str) -> Status:
        placement = self.ledger.current[name]
        verdict, view = self.verdict(placement), self.view(placement)
        note = verdict.note
        return Status(
            run=self.keys.name,
            task=name,
            state=verdict.state,
            exit_code=verdict.exit_code,
            cause=verdict.cause,
            reason=(note and self._reasons.get(note.key)) or verdict.reason,
            workdir=placement.workdir.prefix,
            job=view.id,
            host=None if verdict.state is State.QUEUED else view.host,
            since=note.written if note else view.since or placement.filed.created,
        )

    def statuses(self, tasks: Iterable[str], *, most_reasons: int | None = None) -> list[Status]:
        """A failure's full reason costs a request, once. Past `most_reasons`, its cause has to do."""
        tasks = list(tasks)
        self.check_successes(tasks, all_of_them=len(tasks) <= FEW_TASKS)
        notes = (deciding_note(self.ledger.current[name].notes) for name in tasks)
        unread = [n for n in notes if n and n.exit_code is None and n.key not in self._reasons][:most_reasons]
        bodies = concurrently(lambda note: self.store.read(self.ledger.url_of(note), MAX_RECORD_BYTES), unread)
        self._reasons.update((n.key, body.decode(errors="replace")) for n, body in zip(unread, bodies, strict=True))
        return [self.status(name) for name in tasks]

    def take_note(self, note: Note, reason: str) -> None:
        """Learn of a note that this process has just written."""
        self._reasons[note.key] = reason
        self.ledger.add_note(replace(note, written=time.time()))

    def select(self, task: str | None) -> list[str]:
        """The named task, or all of them."""
        current = self.ledger.current
        if not current:
            suggestion = did_you_mean(self.keys.name, self.store.folders(self.keys.root)) or " See `shim list`."
            raise InvalidInputError(f"No run is named {self.keys.name!r} in {self.keys.root}.{suggestion}")
        if task and task not in current:
            suggestion = did_you_mean(task, current) or f" See `shim status {self.keys.name}`."
            raise InvalidInputError(f"Run {self.keys.name} has no task {task!r}.{suggestion}")
        return [task] if task else list(current)
