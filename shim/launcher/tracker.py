"""The state of every task in a run, kept up to date from the store and the scheduler. It never writes to either."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

from shim.errors import InvalidInputError, did_you_mean
from shim.formats import CLEANED, LAUNCHER, SIZING, Cause, JobView, Note, Phase, RunKeys, State, Status, UnreadableError
from shim.formats.records import MAX_RECORD_BYTES, Record, Stored
from shim.inputs.step_inputs import Outputs
from shim.launcher import executions, overlaps
from shim.launcher.run_index import RunIndex
from shim.launcher.scheduler_view import SchedulerView
from shim.launcher.services import Services
from shim.launcher.sizing import Sizer
from shim.logs import log
from shim.plan import Attempt, Member, Members, SubmittedBatch, Verdict
from shim.plan.assessment import WAIT, Assessment, assess
from shim.plan.reconcile import reconcile
from shim.store import concurrently
from shim.task import is_url, names

FEW_TASKS = 50
FRESH_SECONDS = 5


class Tracker:
    def __init__(self, services: Services, name: str) -> None:
        self.keys = RunKeys(services.settings.required_root, names.checked_run_name(name))
        self.services = services
        self.store = services.store
        self.run_index = RunIndex(self.store, self.keys)
        self.scheduler_view = SchedulerView(services, self.keys)
        self.sizer = Sizer(self.store, self.run_index, self.view)
        self.unwritten: list[Note] = []  # notes that executions died before writing
        self.parents_outputs: dict[Attempt, Outputs] = {}
        self.other_runs: dict[str, Tracker] = {}  # by name, those that the cache has looked into
        self.upstream: dict[str, Tracker] = {}  # by prefix, the runs that its tasks read
        self.failed_copies: set[str] = set()  # the tasks that are not to try the cache again
        self.fresh_until = 0.0  # before then, looking again would take more than a tenth of the time
        self._assessments: dict[str, Assessment] = {}
        self._assessed_at = 0  # the index's count of changes
        self.spoilt: dict[Attempt, str] = {}  # why each is no result, whatever its note says
        self._checked_at: dict[Attempt, int] = {}  # how many notes were known then
        self._owners: dict[Attempt, str | None] = {}
        self._reasons: dict[str, str] = {}
        self._searched: set[Attempt] = set()
        self._flaws: dict[Attempt, str | None] = {}  # of the successes that were checked
        self._records: dict[Attempt, Record | None] = {}
        self._save_time = lru_cache(FEW_TASKS)(self._read_save_time)

    @property
    def members(self) -> Members:
        return self.run_index.members

    def refresh(self, *, ask_scheduler: bool = True) -> None:
        began = time.monotonic()
        self.run_index.refresh()
        if ask_scheduler:
            self._ask_scheduler()
            self.fresh_until = began + 10 * (time.monotonic() - began)
        self._check_overlaps()

    def _ask_scheduler(self) -> None:
        self._assessments.clear()
        awaited = self._awaited()
        may_be_supervised = not awaited and (self.waiting() or self.services.state.orders_of(self.keys.id))
        if self.scheduler_view.query(awaited, self.run_index.manner if may_be_supervised and self.members else None):
            # Most jobs that have left the queue wrote their note since the listing.
            self.run_index.refresh()
            for batch, jobs in self._awaited().items():
                self.scheduler_view.trace(batch, jobs)
            self._search_markers()

    def _check_overlaps(self) -> None:
        """Again whenever more is heard of such a task, or one of its readers has ended."""
        members = self.members
        for member in filter(
            overlaps.is_in_doubt, (members[name] for name in self.run_index.overlapped & members.keys())
        ):
            attempt, readers = member.attempts[-1], members.readers.get(member.want.name, set()) & members.keys()
            news = sum(len(each.notes) for name in (attempt.name, *readers) for each in members[name].attempts)
            if self._checked_at.get(attempt) == news or attempt in self.spoilt:
                continue
            note = self.verdict(attempt).note
            with suppress(UnreadableError):  # whoever reads the outputs is told
                if (
                    note
                    and note.execution != LAUNCHER
                    and (name := overlaps.damage(self.store, members, attempt, note))
                ):
                    self.spoilt[attempt] = f"An execution that had lost its schedd ran on, and overwrote {name}."
                    self._assessments.clear()
            self._checked_at[attempt] = news

    def _awaited(self) -> dict[SubmittedBatch, set[int]]:
        """The jobs with a task that has no final note. A batch whose keys are still on this disk is asked after too."""
        awaited: dict[SubmittedBatch, set[int]] = {batch: set() for batch in self.batches_on_disk()}
        for attempt in self.members.open():
            awaited.setdefault(attempt.batch, set()).add(attempt.job)
        return awaited

    def batches_on_disk(self) -> list[SubmittedBatch]:
        return [batch for token, batch in self.members.batches.items() if self.services.state.jobs(token).path.exists()]

    def _search_markers(self) -> None:
        unsearched = (each for each in self.members.open() if each not in self._searched)
        dead = [each for each in unsearched if self.view(each).phase in (Phase.ENDED, Phase.REMOVED)]
        might_have_run = [each for each in dead if self.view(each).host or self.view(each).cause is Cause.LOST]
        for note in filter(None, concurrently(partial(executions.unwritten_note, self.store), might_have_run)):
            self.run_index.add_note(note)
            self.unwritten.append(note)
        self._searched.update(dead)

    def take_note(self, note: Note, reason: str) -> None:
        """Learn of a note that this process has just written."""
        self._reasons[note.key] = reason
        self.run_index.add_note(replace(note, written=time.time()))

    # Attempts

    def view(self, attempt: Attempt) -> JobView:
        return self.scheduler_view.view(attempt.batch, attempt.job)

    def verdict(self, attempt: Attempt) -> Verdict:
        notes, view = attempt.notes, self.view(attempt)
        finished = [note for note in notes if note.state.is_final and note.execution != LAUNCHER] if notes[1:] else ()
        if finished[1:] and attempt not in self._owners:
            self._owners[attempt] = executions.owner(self.store, attempt)
        has_turn = view.phase is Phase.RUNNING and _has_turn(attempt)
        verdict = reconcile(notes, view, has_turn=has_turn, owner=self._owners.get(attempt))
        if attempt in self.spoilt:
            return Verdict(State.FAILED, None, Cause.LOST, self.spoilt[attempt], verdict.note)
        if flaw := self._flaws.get(attempt):
            return Verdict(State.FAILED, None, Cause.LOST, f"Its job reported a success, but {flaw}.", verdict.note)
        if verdict.exit_code == 0 and (attempt.batch.is_cleaned or attempt.entry.source):
            return replace(verdict, reason=CLEANED if attempt.batch.is_cleaned else f"From {attempt.entry.source}.")
        return verdict

    def last_verdict(self, member: Member) -> Verdict | None:
        return self.verdict(member.last) if member.last else None

    def outputs(self, attempt: Attempt | None) -> list[Stored]:
        """What the execution that decided it stored."""
        return executions.manifest(self.store, attempt, self.verdict(attempt).note) if attempt else []

    # Members

    def assessment(self, name: str) -> Assessment:
        if self._assessed_at != self.run_index.changes:
            self._assessed_at, self._assessments = self.run_index.changes, {}
        known, unknown = self._assessments, [name]
        while name not in known:  # parents first, with no recursion, since a chain can be thousands long
            member = self.members[unknown[-1]]
            parents = () if member.has_left else member.want.parents or ()
            if above := [parent for parent in parents if parent not in known and self.is_member(parent)]:
                unknown += above
            else:
                fares = {parent: known[parent] if self.is_member(parent) else None for parent in parents}
                known[unknown.pop()] = assess(member, self.last_verdict(member), fares)
        return known[name]

    def is_member(self, name: str) -> bool:
        return name in self.members and not self.members[name].has_left

    def has_ended(self, name: str) -> bool:
        """Whether its outcome is written down, or it is to get no attempt."""
        attempt = self.members[name].attempt
        return attempt.has_ended if attempt else self.assessment(name).state.is_final

    def waiting(self) -> list[Member]:
        """Those that may yet be submitted."""
        return [each for name, each in self.members.pending.items() if self.assessment(name).state is State.WAITING]

    def due(self) -> list[Member]:
        """Those whose turn has come."""
        unsized = self.sizer.waiting_among(ready := self._ready())
        return [each for each in ready if each not in unsized]

    def unsized(self) -> set[Member]:
        """Those that wait only for their size."""
        return self.sizer.waiting_among(self._ready())

    def _ready(self) -> list[Member]:
        return [each for name, each in self.members.pending.items() if self.assessment(name).action is not WAIT]

    def select(self, selection: str | None) -> list[str]:
        """The named step's tasks, or the named task, or all of them."""
        if not self.members:
            others = [name for name in self.store.folders(self.keys.root) if name != self.keys.name]
            suggestion = did_you_mean(self.keys.name, others) or " See `shim list`."
            raise InvalidInputError(f"No run is named {self.keys.name!r} in {self.keys.root}.{suggestion}")
        present = self.members.present()
        if not selection:
            return present
        if found := [name for name in present if selection in (name, self.members[name].want.step)]:
            return found
        suggestion = did_you_mean(selection, present) or f" See `shim status {self.keys.name}`."
        has = "no longer has the" if selection in self.members else "has no"
        raise InvalidInputError(f"Run {self.keys.name} {has} task {selection!r}.{suggestion}")

    # Statuses

    def statuses(self, tasks: Iterable[str], *, most_reasons: int | None = None) -> list[Status]:
        """A failure's full reason costs a request, once. Past `most_reasons`, its cause has to do."""
        tasks = list(tasks)
        attempts = [attempt for name in tasks if (attempt := self.members[name].attempt)]
        notes = {each: note for each in attempts if each.has_ended and (note := self.verdict(each).note)}
        self._read_records(notes, is_thorough=len(tasks) <= FEW_TASKS)
        saving = [a for a in attempts if len(tasks) <= FEW_TASKS and a.entry.checkpoint and not a.has_succeeded]
        period = time.monotonic() // FRESH_SECONDS
        saved = dict(zip(saving, concurrently(lambda each: self._save_time(each, period), saving), strict=True))
        unread = [n for n in notes.values() if n.has_body and n.exit_code is None and n.key not in self._reasons]
        unread = unread[:most_reasons]
        bodies = concurrently(lambda note: self.store.read(self.run_index.url_of(note), MAX_RECORD_BYTES), unread)
        self._reasons.update((n.key, body.decode(errors="replace")) for n, body in zip(unread, bodies, strict=True))
        delay = self.store.read(self.keys.delay, MAX_RECORD_BYTES) if self.run_index.is_delayed else b""
        unsized = self.sizer.waiting_among(filter(None, map(self.members.pending.get, tasks)))
        words = delay.decode(errors="replace") or None
        return [self._status(name, SIZING if self.members[name] in unsized else words, saved) for name in tasks]

    def _read_save_time(self, attempt: Attempt, period: float) -> float | None:
        """That costs a request, so the answer is kept for the rest of the period."""
        return next((each.modified for each in executions.generations(self.store, attempt)), None)

    def _unsaved(self, attempt: Attempt) -> str | None:
        """Each cause costs a request, once."""
        if not (found := self.run_index.unsaved.get(self.keys.unsaved(attempt.batch.token, attempt.index))):
            return None
        if found.etag not in self._reasons and (body := self.store.read(found.url, MAX_RECORD_BYTES)):
            self._reasons[found.etag] = body.decode(errors="replace")
        return f"Its checkpoint cannot be saved: {self._reasons.get(found.etag, 'see its stderr').rstrip('.')}."

    def _read_records(self, notes: dict[Attempt, Note], *, is_thorough: bool) -> None:
        """To check a success, and for hosts and times. Among many, a note with a body vouches for its record."""

        def read(attempt: Attempt) -> None:
            note, record = notes[attempt], None
            if note.exit_code == 0:
                record = executions.record(self.store, attempt.workdir, note.execution)
                marker = self.store.head(attempt.workdir.exitcode)
                self._flaws[attempt] = executions.flaw_in_success(bool(record), marker)
            else:
                with suppress(UnreadableError):
                    record = executions.record(self.store, attempt.workdir, note.execution)
            self._records[attempt] = record

        unread = [each for each, note in notes.items() if each not in self._records and note.execution != LAUNCHER]
        doubted = [each for each in unread if is_thorough or (notes[each].exit_code == 0 and not notes[each].has_body)]
        concurrently(read, doubted)
        if any(map(self._flaws.get, doubted)):
            self._assessments.clear()

    def _status(self, name: str, delay: str | None, saved: dict[Attempt, float | None]) -> Status:
        member, assessment = self.members[name], self.assessment(name)
        attempt, verdict, note = member.attempt, assessment.verdict, assessment.verdict.note
        view = self.view(attempt) if attempt else JobView(Phase.IDLE)
        record = self._records.get(attempt) if attempt else None
        host = record.host if record else view.host  # the scheduler may last have seen an earlier start
        reason = (note and attempt not in self.spoilt and self._reasons.get(note.key)) or (
            verdict.reason if assessment.action is WAIT else delay
        )
        if verdict.state is State.WAITING:
            reason = self.scheduler_view.supervisors_hold or reason
        elif verdict.state is State.RUNNING and view.is_fetching and any(map(is_url, member.want.task.inputs)):
            reason = "Fetching its URL."
        if attempt and not attempt.has_succeeded and (unsaved := self._unsaved(attempt)):
            reason = f"{reason or ''} {unsaved}".strip()
        return Status(
            run=self.keys.name,
            task=name,
            state=verdict.state,
            exit_code=verdict.exit_code,
            cause=verdict.cause,
            reason=reason,
            workdir=member.workdir.prefix,
            job=view.id,
            host=None if verdict.state is State.QUEUED else host or None,
            since=note.written if note else view.since or member.changed_at,
            run_seconds=record.run_ms / 1000 if record else None,
            step=member.want.step,
            blocked_by=assessment.blocked_by,
            checkpoint_saved=saved.get(attempt) if attempt else None,
        )

    def explain_idle(self, task: str) -> str:
        """Why the task's job has not started."""
        attempt = self.members[task].attempt
        assert attempt
        return self.services.backend_of(attempt.batch.manner).explain_idle(attempt.batch.token)

    def awaited_by(self, tasks: Collection[str]) -> list[str]:
        """The tasks under way that these wait for, however indirectly."""
        seen, frontier, found, unsized = set(tasks), list(tasks), [], self.unsized()
        while frontier:
            member = self.members[frontier.pop()]
            if member.attempt and not member.attempt.has_ended:
                found.append(member.want.name)
            elif not member.answer:
                pilots = self.sizer.pilots_under_way(member.want.kind or "") if member in unsized else ()
                awaited = (*(member.want.parents or ()), *(each.name for each in pilots))
                fresh = [name for name in awaited if name not in seen and self.is_member(name)]
                seen.update(fresh)
                frontier += reversed(fresh)
        return found


def _has_turn(attempt: Attempt) -> bool:
    before = attempt.batch.attempts[attempt.job * attempt.batch.pack : attempt.index]
    # One that failed and is to be tried again waits for the pack's next start.
    return all(e.has_ended or (any(note.cause for note in e.notes) and not attempt.notes) for e in before[::-1])


def every_run(services: Services) -> list[Tracker]:
    """Those under the root, by the store alone. A damaged run does not hide the others."""

    def read(name: str) -> Tracker | None:
        with suppress(InvalidInputError):  # a folder whose name no run can have
            tracker = Tracker(services, name)
            try:
                tracker.refresh(ask_scheduler=False)
            except UnreadableError as error:
                log.warning(str(error))
            return tracker if tracker.members else None
        return None

    return list(filter(None, concurrently(read, services.store.folders(services.settings.required_root))))
