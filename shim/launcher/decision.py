"""What a request comes to: each task's next action, parents first. It writes nothing."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from shim.errors import InvalidInputError, some_of
from shim.formats import Cause, Ending, Entry, Manner, State, UnreadableError, Want
from shim.launcher.evidence import Evidence
from shim.launcher.tracker import Tracker
from shim.launcher.wants import Candidate, Request
from shim.logs import log
from shim.plan import Verdict, order
from shim.plan.assessment import NEW, UNCHECKED, WAIT, Assessment, Reuse, Run, assess, out_of_date
from shim.plan.fingerprint import IMAGE, difference, fingerprint
from shim.store import with_progress

_WAITS = "a task that it reads must run again"
_QUEUED, _WAITING = Assessment(Verdict(State.QUEUED)), Assessment(Verdict(State.WAITING))


@dataclass
class Decision:
    now: list[tuple[Candidate, Entry]] = field(default_factory=list)
    later: list[Candidate] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    under_way: list[str] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)  # those that are to be recorded
    reused: dict[str, str] = field(default_factory=dict)
    endings: dict[str, Ending] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    advice: dict[str, str] = field(default_factory=dict)  # by reason

    def hold_back(self, names: Set[str], *, are_recorded: bool) -> None:
        """They stay pending."""
        if are_recorded:
            self.wants = [want for want in self.wants if want.name not in names]
        else:
            self.later += [asked for asked, entry in self.now if entry.name in names]
        self.now = [(asked, entry) for asked, entry in self.now if entry.name not in names]

    def announce(self) -> None:
        stale = [name for name, ending in self.endings.items() if ending.state is State.STALE]
        if not (self.done or self.under_way or self.left or stale or any(e.reason or e.source for _, e in self.now)):
            return
        groups = defaultdict(list)
        for _, entry in self.now:
            if not entry.source:
                groups[entry.reason].append(entry.name)
        for reason, tasks in groups.items():
            heading = f"Running again, since {reason}" if reason else "New"
            log.info(f"{heading}: {some_of(tasks)}{self.advice.get(reason or '', '')}")
        others = {
            "From the cache": [entry.name for _, entry in self.now if entry.source],
            "Then, unless they ran before on the same inputs": [each.want.name for each in self.later],
            "Already done": self.done,
            "Still under way, so attaching": self.under_way,
            "Not selected, and now stale": stale,
            "No longer in the run": self.left,
        }
        for heading, tasks in others.items():
            if tasks:
                log.info(f"{heading}: {some_of(tasks)}")


@dataclass(frozen=True)
class _Check:
    """What the store shows of a task whose parents have all succeeded."""

    asked: Candidate
    misfit: str | None = UNCHECKED
    fault: str | None = None  # why it cannot be given its inputs


class Decider:
    def __init__(self, tracker: Tracker, request: Request, manner: Manner, asked: Mapping[str, Candidate]) -> None:
        self._tracker, self._members, self._request, self._manner = tracker, tracker.members, request, manner
        self._asked = asked
        self._evidence = Evidence(tracker, {name: each.resolved.task for name, each in asked.items()})
        # One that an earlier command left pending is still to run.
        self._unselected = {task.name for task in request.unselected} - self._members.pending.keys()
        self._outlook: dict[str, Assessment] = {}  # how each would fare, were the decision carried out
        self._decision = Decision()
        if request.declares_members:
            named = {task.name for task in (*request.tasks, *request.unselected)}
            self._decision.left = [name for name in self._members.present() if name not in named]
        self._leaving = set(self._decision.left)

    def decide(self, faults: Mapping[str, Sequence[str]]) -> Decision:
        decision = self._decision
        for level in order.levels({name: each.want.parents or () for name, each in self._asked.items()}):
            with_history = (name for name in level if name in self._members or self._asked[name].want.parents)
            due = [name for name in with_history if self._assess(name).action is not WAIT]
            unlinked = (self._asked[name].want for name in due if not self._is_as_recorded(name))
            self._evidence.read_parents({parent for want in unlinked for parent in want.parents or ()})
            checks = dict(zip(due, with_progress("Checking earlier results", self._check, due), strict=True))
            for name in level:
                check = checks.get(name) or _Check(self._asked[name])
                self._settle(replace(check, fault=faults[name][0]) if name in faults else check)
        for name in decision.left:
            self._refuse_if_under_way(name, "this command no longer has it")
        self._refuse_readers_of_replaced()
        self._refuse_other_projects()
        return decision

    def _assess(self, name: str, misfit: str | None = UNCHECKED) -> Assessment:
        want = self._asked[name].want
        member = self._members.asked_anew(want, self._manner)
        member.is_forced = self._asked[name].is_forced
        parents = {parent: self._outlook_of(parent) for parent in want.parents or ()}
        return assess(member, self._tracker.last_verdict(member), parents, misfit)

    def _outlook_of(self, name: str) -> Assessment | None:
        if name in self._outlook:
            return self._outlook[name]
        return self._tracker.assessment(name) if self._tracker.is_member(name) and name not in self._leaving else None

    def _is_as_recorded(self, name: str) -> bool:
        """Whether its last attempt is known to fit this very want, and the same attempts of its parents."""
        member, want = self._members.get(name), self._asked[name].want
        if not (member and member.attempt and not member.has_left):
            return False
        is_same = member.want == want or replace(member.want, origin=want.origin) == want
        return is_same and self._tracker.assessment(name).state is not State.STALE

    def _check(self, name: str) -> _Check:
        asked, evidence = self._asked[name], self._evidence
        last = self._members[name].last if name in self._members else None
        is_known_to_fit = self._is_as_recorded(name)
        has_succeeded = last and self._tracker.verdict(last).state is State.SUCCEEDED
        loss = evidence.loss(last, asked.resolved.task) if last and has_succeeded else None
        is_asked_anew = name not in self._unselected and (self._request.is_turn or not self._request.recorded)
        if has_succeeded and is_asked_anew and (unchecked := asked.resolved.unchecked_inputs):
            loss = loss or f"its input {unchecked[0]} has no checksum, and may have changed"
        if is_known_to_fit and isinstance(self._assess(name, loss).action, Reuse):
            return _Check(asked, None)
        try:
            asked = evidence.linked(asked)
        except (InvalidInputError, UnreadableError) as error:
            return _Check(asked, str(error).rstrip("."), str(error))
        return _Check(asked, (evidence.change(last, asked) if last and not is_known_to_fit else None) or loss)

    def _settle(self, check: _Check) -> None:
        name, decision = check.asked.want.name, self._decision
        assessment = self._assess(name, check.misfit)
        action = assessment.action
        if isinstance(action, Reuse):
            self._reuse(check.asked, assessment)
            return
        self._refuse_if_under_way(name, action.reason if isinstance(action, Run) else _WAITS)
        if name in self._unselected:
            self._leave_unrun(check.asked.want, assessment)
            return
        decision.wants.append(check.asked.want)
        if not isinstance(action, Run):
            decision.later.append(check.asked)
            self._outlook[name] = _WAITING
            self._refuse_if_unchecked(check.asked)
        elif check.fault:
            self._end(name, Ending(State.FAILED, Cause.INPUT, check.fault))
        else:
            decision.now.append((check.asked, self._entry(check.asked, action.reason)))
            self._outlook[name] = _QUEUED

    def _entry(self, asked: Candidate, reason: str) -> Entry:
        name, known = asked.want.name, asked.want.contents
        last = self._members[name].last if name in self._members else None
        checkpoint = self._evidence.checkpoint(last, asked)
        if last and last.entry.checkpoint not in (None, checkpoint) and not last.has_succeeded:
            change = self._evidence.change(last, asked, for_checkpoint=True) or "its --checkpoint changed"
            reason += f", and from the start, since {change}"
        elif last and reason.endswith(" was rebuilt") and (image := asked.resolved.task.container):
            kept = image.at_digest(last.contents[IMAGE])
            if kept != image:
                self._decision.advice[reason] = f". To keep their results, name the image {kept.location}."
        linked = {key: value for key, value in asked.contents.items() if known.get(key) != value}
        return Entry(name, linked or None, None if reason == NEW else reason, checkpoint)

    def _reuse(self, asked: Candidate, assessment: Assessment) -> None:
        name, decision, want = asked.want.name, self._decision, asked.want
        member = self._members[name]
        last = self._tracker.last_verdict(member)
        assert last
        self._outlook[name] = replace(assessment, verdict=last, action=WAIT)
        if name not in self._unselected:
            (decision.done if last.state is State.SUCCEEDED else decision.under_way).append(name)
        if member.want.origin != want.origin and not _has_moved(member.want.origin, want.origin):
            want = replace(want, origin=member.want.origin)  # the result stays its own project's
        if not (self._is_as_recorded(name) and member.want == want):
            decision.wants.append(want)
            decision.reused[name] = member.attempts[-1].batch.token
        self._refuse_if_unchecked(asked)

    def _refuse_if_unchecked(self, asked: Candidate) -> None:
        """A success cannot be kept while nobody can tell what its image now is."""
        member, image = self._members.get(asked.want.name), asked.resolved.task.image
        if image and IMAGE not in asked.contents and not (self._request.recorded or asked.is_forced):
            problem = self._tracker.services.images.why_unknown(image)
            if problem and member and member.has_succeeded and problem not in self._decision.conflicts:
                self._decision.conflicts.append(problem)

    def _leave_unrun(self, want: Want, assessment: Assessment) -> None:
        """It is not selected, and its last attempt does not fit, or may not once its parents have run."""
        name, decision, member = want.name, self._decision, self._members[want.name]
        last, answer = self._tracker.last_verdict(member), member.answer
        if member.want == want and assessment.action is WAIT and not member.has_left:
            self._outlook[name] = _WAITING  # whether it is stale follows from what becomes of its parents
            return
        decision.wants.append(want)
        if last and last.state is State.SUCCEEDED:
            old, new = (fingerprint(each.definition, each.contents) for each in (member.want, want))
            reason = assessment.action.reason if isinstance(assessment.action, Run) else difference(old, new)
            self._end(name, Ending(State.STALE, None, out_of_date(reason or "a task that it reads has changed")))
        elif isinstance(answer, Ending):
            self._end(name, answer)
        elif last and member.last and member.want == want:
            decision.reused[name] = member.last.batch.token
            self._outlook[name] = Assessment(last)
        else:  # a success that its last job reports late must not answer the new want
            ending = last or Verdict(State.CANCELLED)
            self._end(name, Ending(ending.state, ending.cause, ending.reason or ""))

    def _end(self, name: str, ending: Ending) -> None:
        self._decision.endings[name] = ending
        self._outlook[name] = Assessment(Verdict(ending.state))

    def _refuse_if_under_way(self, name: str, what: str) -> None:
        last = self._tracker.last_verdict(self._members[name]) if name in self._members else None
        if last and not last.state.is_final:
            conflict = f"{name} is still {last.state}, and {what}. Wait for it, or `shim cancel` it."
            self._decision.conflicts.append(f"{self._tracker.keys.name}/{conflict}")

    def _replaced(self) -> list[str]:
        """The tasks that have been tried, and whose results may be replaced."""
        decision = self._decision
        names = [*(entry.name for _, entry in decision.now), *(each.want.name for each in decision.later)]
        return [name for name in names if name in self._members and self._members[name].last]

    def _refuse_readers_of_replaced(self) -> None:
        for name in self._replaced():
            for reader in sorted(self._members.readers[name] - self._asked.keys() - self._leaving):
                if reader in self._members and name in (self._members[reader].want.parents or ()):
                    self._refuse_if_under_way(reader, f"it reads {name}, which must run again")

    def _refuse_other_projects(self) -> None:
        """A project has moved, and is no other, if its directory is gone and some of its results still fit."""
        if self._request.recorded or self._request.forced or not self._asked:
            return
        decision, here = self._decision, next(iter(self._asked.values())).want.origin or ""
        fitting = {self._members[name].want.origin for name in decision.done}
        own = {None, here, *(origin for origin in fitting if _has_moved(origin, here))}
        touched = filter(None, map(self._members.get, (*self._replaced(), *decision.endings, *decision.left)))
        lost = [m.want for m in touched if m.want.origin not in own and any(each.has_succeeded for each in m.attempts)]
        if lost:
            user, _, directory = (lost[0].origin or "").partition(":")
            whence = f"from another directory, {directory}" if here.startswith(f"{user}:") else f"by {user}"
            decision.conflicts.append(
                f'The run "{self._tracker.keys.name}" was submitted {whence}, and this would replace {len(lost)} of '
                "its results. Choose another --name, or add --force."
            )


def _has_moved(origin: str | None, here: str | None) -> bool:
    user, _, directory = (origin or "").partition(":")
    return not origin or ((here or "").startswith(f"{user}:") and not os.path.lexists(directory))
