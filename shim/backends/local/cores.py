"""The machine's cores as lock files, which all the runners of one state directory share."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from shim.job.directory import StateDirectory

TICK_SECONDS = 0.1


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Cores:
    def __init__(self, state: StateDirectory, wanted: int) -> None:
        self._home = state.subdirectory("cores")
        self._count = core_count()
        self._wanted = min(wanted, self._count)

    def claim(self, is_cancelled: Callable[[], bool]) -> ExitStack:
        """Wait for one job's cores, or until it is cancelled. Closing the result frees them."""
        claimed = ExitStack()
        # One job gathers at a time, so a wide one is neither starved nor deadlocked.
        with ExitStack() as turn:
            self._gather(turn, ["turn"], 1, is_cancelled)
            self._gather(claimed, [str(core) for core in range(self._count)], self._wanted, is_cancelled)
        return claimed

    def _gather(self, held: ExitStack, names: list[str], count: int, is_cancelled: Callable[[], bool]) -> None:
        missing = {name: FileLock(self._home / name, blocking=False, thread_local=False) for name in names}
        while not is_cancelled():
            for name in list(missing):
                with suppress(Timeout):
                    held.enter_context(missing[name])
                    del missing[name]
                if len(names) - len(missing) == count:
                    return
            time.sleep(TICK_SECONDS)
