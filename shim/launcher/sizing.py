"""Requests of `auto`: a few tasks of a kind go first, and the rest ask for what those used."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from shim.errors import counted
from shim.formats import JobView, Phase
from shim.formats.usage import Usage
from shim.job import JobRequirements, ResolvedTask
from shim.launcher.run_index import RunIndex
from shim.launcher.usage import Usages, spread
from shim.logs import log
from shim.plan import Attempt, Member
from shim.plan.kinds import step_of
from shim.plan.sizing import PILOTS, Pilots, disk_for, first_request, memory_for, room
from shim.store import Store
from shim.task import MIB, Task, format_size


def sized(needs: JobRequirements, usages: Sequence[Usage], pack: int) -> JobRequirements:
    """Lowered or raised from the generous requests."""
    memory = first_request([memory_for(each.memory) for each in usages], needs.memory_steps[0] * MIB, pack)
    disk = first_request([disk_for(each.disk) for each in usages], needs.disk_steps[0] * MIB, pack)
    return needs.starting_at(memory, disk)


class Sizer:
    def __init__(self, store: Store, run_index: RunIndex, view: Callable[[Attempt], JobView]) -> None:
        self._run_index, self._view = run_index, view
        self.usages = Usages(store, run_index)
        self.holds_back = True
        self._said: dict[str, str] = {}  # by step

    def waiting_among(self, due: Iterable[Member]) -> set[Member]:
        by_kind = defaultdict(list)
        for member in due:
            if member.want.kind:
                by_kind[member.want.kind].append(member)
        return {member for kind, members in by_kind.items() if not self._room(kind) for member in members}

    def to_hold_back(self, tasks: Iterable[tuple[str | None, ResolvedTask]]) -> set[str]:
        """The names of those that must wait. Each comes with its kind, and the first have inputs of all sizes."""
        by_kind, waiting = defaultdict(list), set()
        for kind, each in tasks:
            if kind:
                by_kind[kind].append(each)
        for kind, alike in by_kind.items():
            names = [each.task.name or "" for each in sorted(alike, key=lambda each: each.size)]
            if (count := self._room(kind, set(names))) < len(names):
                waiting |= set(names) - set(spread(names, int(count)))
                if count:
                    first = f"{counted(int(count), 'task')} of {self._name(alike[0].task)}"
                    log.info(f"Starting with {first}, to learn what to ask for {len(names) - count} more.")
        return waiting

    def pilots_under_way(self, kind: str) -> list[Attempt]:
        return [each for each in self._pilots(kind) if not each.has_ended]

    def _pilots(self, kind: str, but: Collection[str] = ()) -> list[Attempt]:
        members = self._run_index.members
        tried = members.of_kind.get(kind, ())
        return [each for each in tried if each.name not in but and members[each.name].attempt is each]

    def _room(self, kind: str, asked_anew: Collection[str] = ()) -> float:
        if not self.holds_back or (measured := len(self.usages.of(kind))) >= PILOTS:
            return math.inf
        tried = self._pilots(kind, asked_anew)
        under_way = [each for each in tried if not each.has_ended]
        running = sum(self._view(each).phase is Phase.RUNNING for each in under_way)
        succeeded = sum(each.has_succeeded for each in tried)
        failed = len(tried) - len(under_way) - succeeded
        events = [*(each.batch.created for each in tried), *(e.notes[-1].written for e in tried if e.has_ended)]
        quiet = time.time() - max(events, default=0)
        return room(Pilots(len(under_way) - running, running, failed, succeeded, quiet), measured)

    def announce(self, task: Task, needs: JobRequirements, usages: Sequence[Usage]) -> None:
        """Once for each size."""
        sizes = {}
        if needs.auto_memory:
            sizes["memory"] = max(each.memory for each in usages), needs.memory_steps[0] * MIB
        if needs.auto_disk:
            sizes["disk"] = max(each.disk for each in usages), needs.disk_steps[0] * MIB
        used = " and ".join(f"{format_size(most)} of {what}" for what, (most, _) in sizes.items())
        asks = " and ".join(format_size(request) for _, request in sizes.values())
        if self._said.get(name := self._name(task)) != asks:
            self._said[name] = asks
            is_rare = any(most > request for most, request in sizes.values())
            now = f"but seldom over {asks}, so it starts with that" if is_rare else f"so it now asks for {asks}"
            log.info(f"{name} used at most {used} in {counted(len(usages), 'task')}, {now}.")

    def _name(self, task: Task) -> str:
        return step_of(task) or self._run_index.run.name
