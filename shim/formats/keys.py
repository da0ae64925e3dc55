"""Where everything lives in the store. The bootstrap is handed these addresses in its plan."""

import hashlib
from dataclasses import dataclass

from shim.formats.versions import FORMAT
from shim.task.names import MARKERS, PRIVATE

SUBMISSION = "submission."
RECEIPT = "receipt."
NOTE = "note."
CLEANED = "cleaned."
STOPPED = "stopped."
UNSAVED = "unsaved."


@dataclass(frozen=True)
class RunKeys:
    root: str
    name: str

    @property
    def prefix(self) -> str:
        return f"{self.root}{self.name}/"

    @property
    def index(self) -> str:
        """The flat prefix whose one listing tells what was submitted and what has ended."""
        return f"{self.prefix}{PRIVATE}/"

    @property
    def id(self) -> str:
        """The tag on the run's jobs. Runs of one name under different roots do not share it."""
        return hashlib.sha256(self.prefix.encode()).hexdigest()[:16]

    def is_supervisor(self, token: str) -> bool:
        """A supervisor's token starts with its run's id, and is longer than any batch's."""
        return token.startswith(self.id)

    def submission(self, number: int) -> str:
        return f"{self.index}{SUBMISSION}{number:06}"

    def receipt(self, token: str) -> str:
        """An empty object that says that the scheduler accepted a batch."""
        return f"{self.index}{RECEIPT}{token}"

    def cleaned(self, token: str) -> str:
        """An empty object that says that a batch's outputs were deleted, and its logs kept."""
        return f"{self.index}{CLEANED}{FORMAT}.{token}"

    def stopped(self, token: str) -> str:
        """An empty object that stands for a note of cancellation, for each task of a batch that has no other."""
        return f"{self.index}{STOPPED}{FORMAT}.{token}"

    def unsaved(self, token: str, index: int) -> str:
        """Why that task's checkpoint could not be saved, until one is."""
        return f"{self.index}{UNSAVED}{FORMAT}.{token}.{index}"

    @property
    def delay(self) -> str:
        """Why tasks whose turn has come are not submitted, for as long as that lasts."""
        return f"{self.index}delay.{FORMAT}"

    def default_workdir(self, task: str) -> str:
        return f"{self.prefix}{task}/"


@dataclass(frozen=True, slots=True)
class WorkdirKeys:
    prefix: str
    own_markers: bool = False

    @property
    def private(self) -> str:
        return f"{self.prefix}{PRIVATE}/"

    @property
    def markers(self) -> str:
        """Where the shim's markers go: out of the way, if an engine's wrapper writes its own."""
        return self.private if self.own_markers else self.prefix

    @property
    def begin(self) -> str:
        return f"{self.markers}.command.begin"

    @property
    def exitcode(self) -> str:
        return f"{self.markers}.exitcode"

    @property
    def all_markers(self) -> list[str]:
        """An engine's own too. `.exitcode` comes first, so that it is the first to be deleted."""
        places = dict.fromkeys([self.markers, self.prefix])
        return [place + name for name in sorted(MARKERS, reverse=True) for place in places]

    def stream(self, stream: str, execution: str | None = None) -> str:
        """`out`, `err` or `log`: of one execution, or else of the latest."""
        return f"{self.private}{execution}/{stream}" if execution else f"{self.markers}.command.{stream}"

    @property
    def checkpoints(self) -> str:
        return f"{self.private}checkpoint/"

    def checkpoint(self, identity: str) -> str:
        return f"{self.checkpoints}{identity}/"

    def record(self, execution: str) -> str:
        return f"{self.private}{execution}/record.json"

    def progress(self, execution: str) -> str:
        return f"{self.private}{execution}/progress.json"

    def manifest(self, execution: str) -> str:
        return f"{self.private}{execution}/manifest"


def modes_prefix(directory: str) -> str:
    """Where tasks list the executables and empty directories that they stored under `directory`."""
    return f"{directory}{PRIVATE}/modes/"


def cache_prefix(root: str) -> str:
    """An empty object at `KEY/RUN/TASK` below it says where the result with that key may be found."""
    return f"{shared_prefix(root)}cache/{FORMAT}/"


def usage_url(root: str, kind: str) -> str:
    return f"{shared_prefix(root)}usage/{FORMAT}/{kind}"


def shared_prefix(root: str) -> str:
    """What all runs share: bundles and s5cmd, each addressed by its content."""
    return f"{root}{PRIVATE}/"


def software_prefix(root: str) -> str:
    """Locks, environments and converted images."""
    return f"{shared_prefix(root)}software/{FORMAT}/"


def bundle_url(root: str, name: str) -> str:
    return f"{shared_prefix(root)}bundles/{name}"
