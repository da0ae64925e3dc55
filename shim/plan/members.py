"""A run's members, as its submissions leave them: what was last asked of each, and apart from that, what was tried."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from shim.errors import InvalidInputError
from shim.formats import (
    LAUNCHER,
    Contents,
    Ending,
    Entry,
    Lock,
    Manner,
    Note,
    RunKeys,
    State,
    Submission,
    Want,
    WorkdirKeys,
)


@dataclass(eq=False)
class SubmittedBatch:
    """A batch, with what has been heard of it since it was recorded."""

    token: str
    pack: int
    manner: Manner
    number: int  # of its submission
    created: float
    is_from_cache: bool
    memory: int | None = None  # see Batch
    disk: int | None = None
    most_memory: int | None = None
    attempts: list["Attempt"] = field(default_factory=list)
    has_receipt: bool = False
    has_started: bool = False
    is_cleaned: bool = False
    notes: defaultdict[int, list[Note]] = field(default_factory=lambda: defaultdict(list))
    ended: set[int] = field(default_factory=set)

    @property
    def was_submitted(self) -> bool:
        return self.has_receipt or self.has_started

    @property
    def unended(self) -> list["Attempt"]:
        return [each for each in self.attempts if not each.has_ended]

    def add_note(self, note: Note) -> None:
        self.notes[note.index].append(note)
        self.has_started |= note.execution != LAUNCHER and not self.is_from_cache
        if note.state.is_final:
            self.ended.add(note.index)


@dataclass(frozen=True, slots=True, eq=False)
class Attempt:
    """One task's place in one batch. A task that is submitted again gets a new one."""

    batch: SubmittedBatch
    index: int
    want: Want
    entry: Entry
    workdir: WorkdirKeys

    @property
    def name(self) -> str:
        return self.want.name

    @property
    def contents(self) -> Contents:
        return self.want.contents | (self.entry.contents or {})

    @property
    def job(self) -> int:
        return self.index // self.batch.pack

    @property
    def notes(self) -> list[Note]:
        return self.batch.notes.get(self.index, [])

    @property
    def has_ended(self) -> bool:
        """Whether its outcome is written down."""
        return self.index in self.batch.ended

    @property
    def has_succeeded(self) -> bool:
        """By its notes alone."""
        return any(note.state is State.SUCCEEDED for note in self.notes)


@dataclass(slots=True, eq=False)
class Member:
    want: Want
    manner: Manner
    workdir: WorkdirKeys
    attempts: tuple[Attempt, ...] = ()  # the oldest first
    answer: Attempt | Ending | None = None  # None while the want is pending
    changed_in: int = 0  # the number of the submission that last named it
    changed_at: float = 0
    is_forced: bool = False
    has_left: bool = False
    is_used: bool = False  # its work directory may have been written to

    @property
    def last(self) -> Attempt | None:
        """Only this one can be reused, since the work directory holds only its markers."""
        return self.attempts[-1] if self.attempts else None

    @property
    def has_succeeded(self) -> bool:
        """In its last attempt."""
        return bool(self.last and self.last.has_succeeded)

    @property
    def attempt(self) -> Attempt | None:
        """The one that stands for its want."""
        return self.answer if isinstance(self.answer, Attempt) else None


class Members(dict[str, Member]):
    """By name, with those that have left."""

    def __init__(self, run: RunKeys) -> None:
        self._run = run
        self.batches: dict[str, SubmittedBatch] = {}
        self.pending: dict[str, Member] = {}
        self.listings: dict[str, dict[str, str]] = {}
        self.locks: dict[str, Lock] = {}  # by digest
        self.readers: defaultdict[str, set[str]] = defaultdict(set)  # of each task, those that have ever named it
        self.senders: defaultdict[str, set[str]] = defaultdict(set)  # the same, of each destination
        self.of_kind: defaultdict[str, list[Attempt]] = defaultdict(list)  # the oldest first

    def __missing__(self, name: str) -> Member:
        raise InvalidInputError(f"The submission of {name} was refused and withdrawn. Submit it again.")

    def present(self) -> list[str]:
        return [name for name, member in self.items() if not member.has_left]

    def open(self) -> list[Attempt]:
        """The attempts that have no outcome yet."""
        return [last for member in self.values() if (last := member.last) and not last.has_ended]

    def take_note_of(self, want: Want) -> None:
        for parent in want.parents or ():
            self.readers[parent].add(want.name)
        for place in want.destinations:
            self.senders[place.rstrip("/")].add(want.name)

    def is_shared(self, url: str, task: str) -> bool:
        """Whether another task may store a file there too."""
        places = accumulate(url.split("/"), "{}/{}".format)
        return any(name != task for place in places for name in self.senders.get(place, ()))

    def asked_anew(self, want: Want, manner: Manner) -> Member:
        """What the member would be if this were recorded."""
        workdir = WorkdirKeys(want.workdir or self._run.default_workdir(want.name), want.own_markers)
        if old := self.get(want.name):
            return Member(want, manner, workdir, old.attempts, is_used=old.is_used)
        return Member(want, manner, workdir)

    def apply(self, submission: Submission, number: int, created: float) -> None:
        def answer(name: str, given: Attempt | Ending | None) -> None:
            member = self[name]
            member.answer, member.changed_in, member.changed_at, member.has_left = given, number, created, False
            if given:
                member.is_used = True
                self.pending.pop(name, None)
            else:
                self.pending[name] = member

        def still_last(attempts: Mapping[str, str]) -> list[str]:
            """An attempt, or its whole task, is unknown if the submission that had it was withdrawn."""
            known = (last for name in attempts if name in self and (last := self[name].last))
            return [each.name for each in known if attempts[each.name] in ("", each.batch.token)]

        for name in still_last(submission.abandoned):
            self[name].attempts = self[name].attempts[:-1]
            answer(name, None)
        for want in submission.wants:
            self[want.name] = self.asked_anew(want, submission.manner)
            self.take_note_of(want)
            answer(want.name, None)
        for name in submission.forced:
            self[name].is_forced = True
        for stored in submission.batches:
            batch = SubmittedBatch(stored.token, stored.pack, submission.manner, number, created, stored.is_from_cache)
            batch.memory, batch.disk, batch.most_memory = stored.memory, stored.disk, stored.most_memory
            self.batches[batch.token] = batch
            for index, entry in enumerate(stored.entries):
                member = self[entry.name]
                batch.attempts.append(Attempt(batch, index, member.want, entry, member.workdir))
                member.attempts += (batch.attempts[-1],)
                if member.want.kind and not stored.is_from_cache:
                    self.of_kind[member.want.kind].append(batch.attempts[-1])
                answer(entry.name, member.last)
        for name in still_last(submission.reused):
            answer(name, self[name].last)
        for name in filter(self.__contains__, submission.endings):
            answer(name, submission.endings[name])
        for name in filter(self.__contains__, submission.left):
            self[name].has_left = True
            self.pending.pop(name, None)
        self.listings.update(submission.listings)
        self.locks.update(submission.locks)
