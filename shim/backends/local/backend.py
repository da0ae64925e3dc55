"""The backend protocol, carried out by one detached runner a batch."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import psutil
from filelock import FileLock

from shim.backends.local.machine import Account, core_count
from shim.backends.local.queue import LocalQueue, Order, RunnerProgress
from shim.backends.local.runtimes import runtime_of, with_runtime
from shim.backends.local.slot import fresh_slot, scratch_directory
from shim.backends.protocol import Address, Cluster, JobSet, SupervisorJob
from shim.errors import InvalidInputError, SchedulerError
from shim.formats import Cause, JobView, Phase, RunKeys
from shim.job import JobRequirements, StateDirectory
from shim.logs import log
from shim.settings import Settings
from shim.software.workshop import remove_tree
from shim.task import MIB, format_size

SCHEME = "local:"


class LocalBackend:
    """Its address is `local:HOST:STATE_DIRECTORY`, in the place of a schedd's name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._state = StateDirectory(settings.state_dir)

    def address(self) -> Address:
        return Address(f"{SCHEME}{socket.gethostname()}:{self._state.path}", None)

    def admit(self, needs: JobRequirements) -> JobRequirements:
        memory_mib = psutil.virtual_memory().total // MIB
        needs = needs.capped(memory_mib)
        if not self._settings.submit_anyway:
            _refuse_shortage(needs, memory_mib)
        account = Account.for_jobs(self._state)
        needs = with_runtime(needs, account)
        _refuse_unreachable_paths(needs, account)
        return needs

    def _order(self, jobs: JobSet) -> Order:
        jobs = replace(jobs, environment={})  # the plan carries it
        account, chosen = Account.for_jobs(self._state), self._settings
        wants_fuse = chosen.staging != "fetch"
        return Order(jobs, account, chosen.worker_cache, wants_fuse, chosen.hold_retries, chosen.hold_backoff)

    def visit(self, jobs: JobSet, arguments: Sequence[str]) -> int:
        """Run the first job's `visit_task` in the foreground."""
        order = self._order(jobs)
        runtime = runtime_of(jobs.needs, order.account)
        with scratch_directory(order) as scratch:
            runtime.prepare(order, scratch, lambda: False)
            with fresh_slot(order, 0, jobs.needs.memory_steps[0], scratch, arguments) as slot:
                return runtime.attach(slot)

    def submit(self, jobs: JobSet) -> None:
        order, queue = self._order(jobs), LocalQueue(self._state.jobs(jobs.token))
        runner = [sys.executable, "-P", "-m", "shim.backends.local.runner", str(self._state.path), jobs.token]
        try:
            with FileLock(queue.directory.lock):
                if not queue.directory.keys.exists():
                    raise SchedulerError("Another launcher has taken this batch over.")
                with queue.opening(order) as lock, queue.log.open("w") as file:
                    _start_apart(runner, "/", file, lock)
        except (OSError, subprocess.CalledProcessError) as error:
            raise SchedulerError(f"Cannot start the local runner: {error}. Check {self._state.path}.") from None

    def supervise(self, job: SupervisorJob) -> None:
        """As a plain process, which nothing starts again."""
        if job.notify:
            log.warning("The local backend sends no e-mail.")
        with (job.directory / job.log).open("w") as file:
            _start_apart(job.command, job.directory, file)

    def poll(self, run: RunKeys) -> dict[str, Cluster]:
        clusters = {}
        for token in self._asked_state().tokens_of(run.id):
            queue = self._queue(token)
            if not queue.has_runner():
                _clear_after_runner(queue)
                continue
            # In this order, a job that starts between the two readings is seen in one of them.
            progress = queue.progress() or RunnerProgress()
            cluster = clusters[token] = Cluster({job: queued.view for job, queued in queue.queued().items()})
            if progress.rest.phase is not Phase.ENDED:
                cluster.unborn_from, cluster.unborn = progress.next_job, progress.rest
        return clusters

    def history(self, token: str, jobs: Collection[int], since: float) -> dict[int, JobView]:
        queue = self._queue(token)
        views = {job: queue.ended(job) or _unrecorded(queue, job) for job in jobs}
        return {job: view for job, view in views.items() if view}

    def cancel(self, token: str, jobs: Collection[int] | None = None) -> None:
        self._queue(token).cancel(jobs)

    def explain_idle(self, token: str) -> str:
        if (self._queue(token).progress() or RunnerProgress()).has_image:
            return f"It is waiting for its turn on this machine's {core_count()} cores. Nothing to fix."
        return "This machine is getting the image. Nothing to fix."

    def close(self) -> None:
        """The runners go on."""

    def _queue(self, token: str) -> LocalQueue:
        return LocalQueue(self._asked_state().jobs(token))

    def _asked_state(self) -> StateDirectory:
        """Where the jobs in question were submitted. Not seeing them from elsewhere must not pass for their loss."""
        address = self._settings.schedd or ""
        if not address.startswith(SCHEME):
            return self._state
        host, _, path = address.removeprefix(SCHEME).partition(":")
        if host != socket.gethostname():
            raise SchedulerError(f"These tasks run on the local backend of {host}. Only that machine can see its jobs.")
        try:
            with suppress(FileNotFoundError):
                next(Path(path, "jobs").iterdir(), None)
        except OSError as error:
            raise SchedulerError(f"Cannot read {path} ({error.strerror}). Ask as the user who submitted.") from None
        return StateDirectory(Path(path))


def _start_apart(command: Sequence[str], directory: Path | str, output: IO[str], *descriptors: int) -> None:
    """Through a shell that ends at once, so that it is no child of the launcher's."""
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "pass_fds": descriptors}
    shell = ["/bin/sh", "-c", '"$@" &', "sh", *command]
    subprocess.run(shell, cwd=directory, start_new_session=True, check=True, **streams)


def _refuse_shortage(needs: JobRequirements, memory_mib: int) -> None:
    if needs.memory_steps[0] > memory_mib:
        raise InvalidInputError(
            f"The task asks for {format_size(needs.memory_steps[0] * MIB)} of memory; this machine has "
            f"{format_size(memory_mib * MIB)}. Lower --memory, or use --submit-anyway."
        )
    if needs.gpus and not shutil.which("nvidia-smi"):
        raise InvalidInputError("The task asks for GPUs, and this machine has no NVIDIA driver. Use --gpus 0.")


def _refuse_unreachable_paths(needs: JobRequirements, account: Account) -> None:
    for path in (*needs.site_mounts, *(mount.source for mount in needs.worker_mounts)):
        if not os.path.exists(path):  # noqa: PTH110 - pathlib raises where it may not look
            raise InvalidInputError(f"This machine has no {path} to mount. Create it, or mount an s3:// prefix.")
        if needs.runtime == "apptainer" and not account.can("test", "-e", path):
            raise InvalidInputError(f"Jobs run as user {account.uid}, who cannot reach {path}. Move it, or use -i.")
    if {"osdf", "pelican"} & set(needs.url_schemes) and not shutil.which("pelican"):
        raise InvalidInputError("This machine needs the pelican client for such an input. Put it on the PATH.")
    if needs.image and needs.image.location.startswith(("osdf://", "pelican://")):
        raise InvalidInputError(f"Only a pool can fetch {needs.image.location}. Download it, and give its path.")


def _unrecorded(queue: LocalQueue, job: int) -> JobView | None:
    """How a job ended that has no record of its own. None if the batch never had a runner, or still has."""
    progress = queue.progress()
    if progress and progress.rest.phase is Phase.ENDED:
        return progress.rest
    last_words = queue.last_words()
    if queue.has_runner() or not (progress or last_words):
        return None
    if queue.is_cancelled(job):
        return JobView(Phase.REMOVED, reason="Cancelled on request.")
    how = f"failed ({last_words})" if last_words else "was killed, or the machine restarted"
    return JobView(Phase.ENDED, cause=Cause.LOST, reason=f"The job left no result: its local runner {how}.")


def _clear_after_runner(queue: LocalQueue) -> None:
    """A runner that was killed leaves containers, and scratch directories with keys in them."""
    progress = queue.progress()
    if progress and progress.scratch and progress.scratch.exists() and (order := queue.order()):
        runtime = runtime_of(order.jobs.needs, order.account)
        for handle in filter(None, (queued.handle for queued in queue.queued().values())):
            with suppress(SchedulerError):  # an engine that is down runs nothing
                runtime.kill(handle)
        if progress.scratch.name.startswith(order.scratch_prefix):  # a damaged file must not aim this elsewhere
            remove_tree(progress.scratch)
