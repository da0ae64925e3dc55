"""`shim shell`: a task's image, inputs, environment and restrictions, on this machine."""

import shlex
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shim.errors import InvalidInputError
from shim.formats import Entry, State
from shim.launcher.batches import Batcher
from shim.launcher.evidence import Evidence
from shim.launcher.loop import Launcher
from shim.launcher.services import Services
from shim.launcher.signals import handling_signals
from shim.launcher.submit import environments_of, pin_all
from shim.launcher.turns import stored_task
from shim.launcher.wants import Request
from shim.logs import log

_FATAL = (signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT)
_HERE = {"backend": "local", "schedd": None, "pool": None, "staging": "fetch", "worker_cache": None}


def open_shell(launcher: Launcher, name: str, command: Sequence[str]) -> int:
    """Returns the exit status of the command, or else of the shell."""
    from shim.backends.local.backend import LocalBackend  # it is slow to load, and a pool's launcher needs none

    tracker, member = launcher.tracker, launcher.tracker.members[name]
    task = stored_task(member, launcher.secrets)
    for parent in task.parents:
        if not (tracker.is_member(parent) and tracker.assessment(parent).state is State.SUCCEEDED):
            raise InvalidInputError(f"{name} reads {parent}, which has not succeeded. Look at that task first.")
    environments, as_submitted = environments_of(tracker), tracker.services.filled_in(member.manner.settings)
    pinned, _ = pin_all(tracker, as_submitted, Request([task], recorded={name: member.want}), environments)
    evidence = Evidence(tracker, {})
    asked = evidence.linked(pinned[name])
    if member.attempt and (changed := evidence.change(member.attempt, asked)):
        log.warning(f"Since {name} was submitted, {changed}.")
    checkpoint = (member.last and member.last.entry.checkpoint) or ("none" if task.checkpoint else None)
    site = as_submitted.settings
    stores = {name: each.model_copy(update={"worker_endpoint": None}) for name, each in site.stores.items()}
    route = {"worker_endpoint": None, "worker_proxy": site.proxy or "inherit", "stores": stores}
    with _unwinding_on_signals(), Services(site.model_copy(update=_HERE | route)) as services:
        [batch] = Batcher(services, tracker.keys, 1, environments, tracker.sizer).batches(
            [(asked, Entry(name, checkpoint=checkpoint))], {}
        )
        line = task.script or shlex.join(batch.planner.image.command_of(task) or batch.planner.image.entrypoint or ())
        if not command:
            log.info(f"Fetching the inputs of {name}. Nothing that you do here is stored, and `exit` deletes it all.")
            log.info(f"Type r to run its command. In bash, the Up key lets you edit it:\n{line.strip()}")
        try:
            batch.fill_directory(services)
            history = "r" if "\n" in line.strip() else line.strip()
            return LocalBackend(services.settings).visit(batch.jobs, [history, *command])
        finally:
            services.state.jobs(batch.jobs.token).remove()
            launcher.leave(wait=False)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A terminal that is closed must leave no container and no keys."""

    def unwind(number: int, _: object) -> None:
        for each in taken:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    with handling_signals(_FATAL, unwind) as taken:
        yield
