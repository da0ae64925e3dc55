"""What the supervisor's job runs: `python -m shim.supervisor ORDER`. HTCondor starts it again if it is killed."""

import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import SecretStr

from shim.errors import NOT_THE_COMMAND, ShimError
from shim.formats import Phase, RunKeys, State
from shim.job.orders import life_lock, remove_order, started_mark
from shim.launcher import Launcher, Services
from shim.logs import log
from shim.settings import Settings
from shim.supervisor import mail
from shim.supervisor.orders import LOG, Order

TRIES = 30
SECONDS_BETWEEN_TRIES = 60


class StopError(BaseException):
    """It was dismissed, or the schedd is stopping."""


class End(NamedTuple):
    status: int
    letter: Iterable[str]


def main(path: Path) -> int:
    """Its order holds keys, and outlives it only if the schedd is about to start it again."""
    if not path.exists():
        log.error("This supervisor was dismissed or held, and its keys are gone. Use `shim wait RUN --supervise`.")
        return NOT_THE_COMMAND
    try:
        with FileLock(life_lock(path)):
            return _carry_out(Order.read(path), path)
    finally:
        remove_order(path)


def _carry_out(order: Order, path: Path) -> int:
    # The job's own settings for HTCondor are the ones that its account can read.
    own = {name: value for name, value in os.environ.items() if name == "CONDOR_CONFIG"}
    os.environ.clear()
    os.environ.update(order.environment | own)
    signal.signal(signal.SIGTERM, _stop)
    with Services(Settings.exactly(order.settings)) as services:
        try:
            launcher, is_restart = Launcher(services, order.run), started_mark(path).exists()
            started_mark(path).touch()
            with FileLock(path.with_name("lock")):  # one that it replaces may still be at work
                work = partial(_run_engine, is_restart=is_restart) if order.command else _persist
                try:
                    end = work(order, path, launcher)
                except Exception as error:  # nobody is there to see it
                    traceback.print_exc()
                    end = End(NOT_THE_COMMAND, mail.of_a_halt(order.run, repr(error), path.with_name(LOG)))
            return _report(end, order.notify)
        except StopError:
            if path.exists() and _is_to_start_again(services, order, path.stem):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)
            return 0


def _report(end: End, address: str | None) -> int:
    """After any status but 0, HTCondor sends that address a plain e-mail of its own."""
    paragraphs = iter(end.letter)
    log.info(headline := next(paragraphs))
    if not address:
        return end.status
    return 0 if mail.send(address, [headline, *paragraphs]) else end.status or NOT_THE_COMMAND


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise StopError


def _is_to_start_again(services: Services, order: Order, token: str) -> bool:
    with suppress(ShimError):  # a schedd that is stopping may not answer
        cluster = services.backend.poll(RunKeys(services.settings.required_root, order.run)).get(token)
        return bool(cluster and not any(view.is_leaving or view.phase is Phase.HELD for view in cluster.jobs.values()))
    return True


def _persist(order: Order, path: Path, launcher: Launcher) -> End:
    launcher.is_supervisor = True
    launcher.secrets.update({task: {k: SecretStr(v) for k, v in each.items()} for task, each in order.secrets.items()})
    for _ in range(TRIES):
        try:
            return _follow(order, path, launcher)
        except ShimError as error:
            problem = str(error)
            log.warning(f"{error} Trying again in {SECONDS_BETWEEN_TRIES} s.")
            _pause(path, SECONDS_BETWEEN_TRIES)
    log.error(f"Giving up. Once that is fixed, `shim wait {order.run}` carries the run on.")
    return End(NOT_THE_COMMAND, mail.of_a_halt(order.run, problem, path.with_name(LOG)))


def _follow(order: Order, path: Path, launcher: Launcher) -> End:
    tracker = launcher.tracker
    launcher.look()
    while True:
        pause = launcher.turn()
        if not (tracker.members.open() or tracker.waiting()):
            break
        _pause(path, pause)
    launcher.leave()
    has_failed = any(tracker.assessment(name).state is not State.SUCCEEDED for name in tracker.members.present())
    return End(int(has_failed), mail.of_a_run(tracker, order.given))


def _run_engine(order: Order, path: Path, launcher: Launcher, is_restart: bool) -> End:
    """After a restart, the jobs of the start before are unknown to the engine, which resumes from its own cache."""
    if is_restart:
        launcher.look()
        launcher.cancel(None)
    resume = ["-resume"] if is_restart and "-resume" not in order.command else []
    variables = os.environ | ({"SHIM_S5CMD": order.settings["s5cmd"]} if "s5cmd" in order.settings else {})
    command = [sys.executable, "-P", "-m", "shim", *order.command, *resume]
    with subprocess.Popen(command, cwd=order.directory, env=variables, stdout=sys.stderr) as engine:
        try:
            while engine.poll() is None:
                _pause(path, 0.5)
        finally:
            engine.terminate()
    return End(
        engine.returncode,
        mail.of_an_engine(order.run, time.time() - order.given, engine.returncode, path.with_name(LOG)),
    )


def _pause(order: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while order.exists():
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(1, left))
    raise StopError


sys.exit(main(Path(sys.argv[1]).absolute()))
