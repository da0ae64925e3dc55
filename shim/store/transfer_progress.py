"""Progress of the launcher's own transfers: a bar on a terminal, a line now and then in a pipe."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shim.logs import log
from shim.task.units import MIB, format_size

WORTH_A_BAR = 16 * MIB
SECONDS_BETWEEN_LINES = 5


@contextmanager
def transfer_progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call, from any thread, with each number of bytes moved."""
    if total < WORTH_A_BAR or not sys.stderr.isatty():
        yield _Lines(what, total).advance
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

    columns = (*Progress.get_default_columns(), DownloadColumn(binary_units=True), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(what, total=total)
        yield lambda count: progress.advance(bar, count)


class _Lines:
    def __init__(self, what: str, total: int) -> None:
        self._what, self._total, self._moved = what, total, 0
        self._said = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, count: int) -> None:
        with self._lock:
            self._moved += count
            if time.monotonic() - self._said > SECONDS_BETWEEN_LINES:
                self._said = time.monotonic()
                log.info(f"{self._what}: {format_size(self._moved)} of {format_size(self._total)}")
