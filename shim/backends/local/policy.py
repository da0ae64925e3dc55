"""What becomes of a job after each execution: `condor/policy.py`, in Python. Pure."""

import re
from dataclasses import dataclass

from shim.backends.local.queue import Order
from shim.backends.local.runtimes import Ending, ImageError
from shim.errors import InvalidInputError
from shim.formats import Cause
from shim.job.exits import HOPELESS, RUN_AGAIN_AT_ONCE, RUN_AGAIN_LATER, Exit, explain_exit
from shim.task import MIB, format_size


@dataclass(frozen=True)
class Again:
    reason: str | None = None
    after: int = 0  # seconds


@dataclass(frozen=True)
class Over:
    """The cause applies to the tasks that the job left without a result."""

    cause: Cause
    reason: str


@dataclass
class Tries:
    """One job's use of its allowances."""

    order: Order
    memory_step: int = 0
    reruns: int = 0
    holds: int = 0

    @property
    def memory_mib(self) -> int:
        return self.order.jobs.needs.memory_steps[self.memory_step]

    def after(self, ending: Ending) -> Again | Over:
        order = self.order
        was_killed = ending.out_of_memory and ending.code != 0
        is_short = was_killed or ending.code == Exit.MORE_MEMORY
        if is_short and self.memory_step + 1 < len(order.jobs.needs.memory_steps):
            self.memory_step += 1
            what = "Ran out of memory" if was_killed else "It may have been short of memory"
            return Again(f"{what}. Retrying with {format_size(self.memory_mib * MIB)}.")
        if ending.code == Exit.CHECKPOINTED:
            return Again()
        if ending.code in RUN_AGAIN_AT_ONCE and self.reruns < order.jobs.reruns:
            self.reruns += 1
            return Again()
        if ending.code in RUN_AGAIN_LATER:
            return self._later(Over(*explain_exit(ending.code, ending.stderr)))
        if was_killed:
            limit = format_size(self.memory_mib * MIB)
            return Over(Cause.MEMORY, f"Ran out of memory at {limit}. Ask for more with --memory.")
        if ending.code < 0:
            return Over(Cause.LOST, f"The job was killed by signal {-ending.code} and left no result.")
        return Over(*explain_exit(ending.code, ending.stderr))

    def after_failed_start(self, error: Exception) -> Again | Over:
        said = " ".join(str(error).split()).rstrip(".") + "."
        if isinstance(error, ImageError):
            over = Over(Cause.IMAGE, f"The image cannot be used. {said}")
        elif isinstance(error, InvalidInputError):
            over = Over(Cause.INPUT, said)
        else:
            over = Over(Cause.LOST, f"This machine could not run the job. {said}")
        return over if re.search(f"{HOPELESS}|does not exist", said, re.I) else self._later(over)

    def _later(self, otherwise: Over) -> Again | Over:
        if self.holds >= self.order.hold_retries:
            return otherwise
        self.holds += 1
        return Again(f"{otherwise.reason} It will be tried again.", self.order.hold_backoff << (self.holds - 1))
