"""What a runner needs of Docker, of Apptainer, and of running with no container."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shim.backends.local.queue import Order
from shim.backends.local.slot import Slot
from shim.errors import SchedulerError


class ImageError(SchedulerError):
    """The image cannot be had, or cannot be started. It holds the runtime's own words."""


@dataclass(frozen=True)
class Ending:
    code: int  # negative for a signal
    stderr: str
    out_of_memory: bool = False


class Execution(Protocol):
    @property
    def handle(self) -> str:
        """What `Runtime.kill` takes, in any process."""

    def wait(self) -> Ending: ...

    def terminate(self) -> None: ...


class Runtime(Protocol):
    """Each call raises SchedulerError when the runtime cannot be used."""

    def check(self) -> str:
        """Its name and version, if it can run jobs here."""

    def prepare(self, order: Order, scratch: Path, is_cancelled: Callable[[], bool]) -> None:
        """Get the image, once for the batch."""

    def start(self, slot: Slot) -> Execution: ...

    def kill(self, handle: str) -> None:
        """End an execution and all that it started, if it is still there."""

    def attach(self, slot: Slot) -> int:
        """Run it on this process's own stdin, stdout and stderr. Returns its exit status."""
