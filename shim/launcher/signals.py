"""Taking over the signals that would end a launcher at once, for as long as it has something to see to."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def handling_signals(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[Sequence[int]]:
    """Gives those that it took. One that the program ignores or handles itself is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in numbers if is_main and signal.getsignal(each) is signal.SIG_DFL]
    for each in taken:
        signal.signal(each, handler)
    try:
        yield taken
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
