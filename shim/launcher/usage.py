"""What tasks with a request of `auto` have used, in this run and in earlier ones."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

from shim.formats import Cause, UnreadableError, usage_url
from shim.formats.usage import MAX_USAGE_BYTES, Usage, parse_usages, usage_text
from shim.launcher import executions
from shim.launcher.run_index import RunIndex
from shim.plan import Attempt
from shim.plan.reconcile import deciding_note
from shim.plan.sizing import PILOTS, memory_for
from shim.store import Store, concurrently
from shim.task import MIB

MOST_SAMPLES = 200
LEAST_REMEMBERED = 10
FRESH_SECONDS = 30
T = TypeVar("T")


def spread(items: Sequence[T], count: int) -> list[T]:
    """So many at even intervals, the last among them."""
    if len(items) <= count:
        return list(items)
    return [items[len(items) - 1 - number * len(items) // count] for number in range(count)]


class Usages:
    def __init__(self, store: Store, run_index: RunIndex) -> None:
        self._store, self._run_index = store, run_index
        self._remembered = cache(self._read_remembered)
        self._measured = cache(self._measure)
        self._latest: dict[str, tuple[float, list[Usage]]] = {}  # each with the time until which it will do

    def of(self, kind: str) -> list[Usage]:
        fresh_until, usages = self._latest.get(kind, (0, []))
        if len(usages) < PILOTS or time.monotonic() > fresh_until:
            # Once there are enough, a long run reads no more records for each of its turns.
            usages = self._with_remembered(kind, self._successes(kind)[:MOST_SAMPLES])
            self._latest[kind] = time.monotonic() + FRESH_SECONDS, usages
        return usages

    def remember(self) -> None:
        """For the next run. Of two launchers the later wins, which only costs a few samples."""
        for kind in list(self._run_index.members.of_kind):
            if successes := self._successes(kind):
                usages = self._with_remembered(kind, spread(successes, MOST_SAMPLES))
                if set(usages) - set(self._remembered(kind)):
                    self._store.write(usage_url(self._run_index.run.root, kind), usage_text(usages))
                    self._remembered.cache_clear()

    def _successes(self, kind: str) -> list[Attempt]:
        """The latest of each task."""
        tried = self._run_index.members.of_kind.get(kind, ())
        return list({each.name: each for each in tried if each.has_succeeded}.values())

    def _with_remembered(self, kind: str, successes: Sequence[Attempt]) -> list[Usage]:
        """Earlier runs count for no more than this one, since needs change."""
        own = list(filter(None, concurrently(self._measured, successes)))
        names = {each.execution for each in own}
        earlier = [each for each in self._remembered(kind) if each.execution not in names]
        return [*own, *earlier[: max(len(own), LEAST_REMEMBERED)]][:MOST_SAMPLES] if own else earlier

    def _read_remembered(self, kind: str) -> list[Usage]:
        url = usage_url(self._run_index.run.root, kind)
        with suppress(UnreadableError):  # it is measured and written again
            return parse_usages(body, url) if (body := self._store.read(url, MAX_USAGE_BYTES)) else []
        return []

    def _measure(self, attempt: Attempt) -> Usage | None:
        note, workdir = deciding_note(attempt.notes), attempt.workdir
        with suppress(UnreadableError):
            if not (note and (record := executions.record(self._store, workdir, note.execution))):
                return None
            memory = record.peak_memory_kb * 1024
            for short in (each for each in attempt.notes if each.cause is Cause.MEMORY):
                # Where its peak does not explain why a slot was too small, only the one that it ended in will do.
                earlier = executions.record(self._store, workdir, short.execution)
                if earlier and memory_for(memory) <= earlier.slot_memory_mb * MIB:
                    memory = max(memory, record.slot_memory_mb * MIB * 4 // 5)
            return Usage(record.execution, memory, record.disk_kb * 1024)
        return None
