"""Starting and dismissing a run's supervisor.

Its order is a private file in the state directory, with the caller's environment and so with the keys. The job's ad
names only that file. A supervisor whose order is gone stops.
"""

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from shim.backends.protocol import Backend, SupervisorJob
from shim.errors import InvalidInputError, SchedulerError
from shim.formats import Phase, RunKeys, opened, versioned
from shim.job.orders import START_SECONDS, remove_order, started_mark
from shim.launcher import Services
from shim.launcher.batches import new_token
from shim.launcher.turns import SecretValues
from shim.software.programs import installed_s5cmd

ASK_EVERY_SECONDS = 5
LOG = "log"


class Order(BaseModel):
    run: str
    directory: str
    environment: dict[str, str]
    settings: dict[str, Any]
    secrets: dict[str, dict[str, str]]
    command: list[str]  # of the shim's, for an engine; or nothing, to follow the run itself
    notify: str | None = None
    given: float = Field(default_factory=time.time)

    @staticmethod
    def read(path: Path) -> "Order":
        with opened(path.read_bytes(), path) as fields:
            return Order.model_validate(fields)


def checked_address(address: str | None) -> str | None:
    if address is not None and not re.fullmatch(r"\w[\w.+-]*@\w[\w.-]*", address, re.ASCII):
        raise InvalidInputError(f"--notify {address!r} is not an e-mail address. Give one, like me@example.org.")
    return address


def start(services: Services, run: RunKeys, *command: str, notify: str | None, secrets: SecretValues) -> Path:
    """In the place of any that the run has. Returns its log once it runs, or else raises SchedulerError."""
    settings, state, token = services.settings, services.state, run.id + new_token()
    dismiss(services, run, services.backend)
    # The job may run as another account than root, which could not read root's own copy.
    s5cmd = {} if settings.worker_s5cmd else {"s5cmd": str(installed_s5cmd(settings))}
    order = Order(
        run=run.name,
        directory=str(Path.cwd()),
        environment=dict(os.environ),
        settings=settings.model_dump(mode="json", include=settings.model_fields_set | {"state_dir"}) | s5cmd,
        secrets={task: {k: v.get_secret_value() for k, v in values.items()} for task, values in secrets.items()},
        command=list(command),
        notify=notify if settings.backend == "condor" else None,
    )
    home = state.supervisor_home(run.id)
    home.mkdir(mode=0o700, exist_ok=True)
    path = state.hand_over(home) / f"{token}.json"
    state.write(path, versioned(order.model_dump()))
    state.write(home / LOG, b"")
    job = SupervisorJob(run, token, [sys.executable, "-P", "-m", "shim.supervisor", path.name], home, LOG, notify)
    try:
        services.backend.supervise(job)
        _await_start(services.backend, job, path)
    except BaseException:
        dismiss(services, run, services.backend)
        raise
    return home / LOG


def _await_start(backend: Backend, job: SupervisorJob, order: Path) -> None:
    began = asked = time.monotonic()
    while order.exists() and not started_mark(order).exists():
        if (now := time.monotonic()) > asked + ASK_EVERY_SECONDS:
            asked, cluster = now, backend.poll(job.run).get(job.token)
            view = cluster and cluster.view(0)
            said = (job.directory / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
            if (view and view.phase is Phase.HELD) or (said and not started_mark(order).exists()):
                raise SchedulerError(f"its job cannot start: {said or (view and view.reason)}")
            if now > began + START_SECONDS:
                raise SchedulerError(f"its job did not start in {START_SECONDS} s, so the site may allow none")
        time.sleep(0.05)
    if not order.exists():  # it has ended already, and its last words follow its order's removal
        time.sleep(0.5)
        if "Traceback" in (said := (job.directory / LOG).read_text(errors="replace")):
            raise SchedulerError(f"its job cannot start: {said.strip().splitlines()[-1]}")


def dismiss(services: Services, run: RunKeys, backend: Backend) -> None:
    with suppress(SchedulerError):  # without its order, it stops by itself
        for token in filter(run.is_supervisor, backend.poll(run)):
            backend.cancel(token)
    for path in services.state.orders_of(run.id):
        remove_order(path)
