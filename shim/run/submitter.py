"""Submitting, in an order that lets the launcher be killed at any step.

1. Record the intent in the store, with a new token for each batch.
2. Remove the markers that an earlier submission left in the work directories. Its outputs stay.
3. Hand each batch to the scheduler, tagged with its token, and store a receipt.

A batch without a receipt is looked for by its tag. Only if it is nowhere are its tasks submitted again.
If the scheduler refuses a batch, the whole submission is withdrawn: these steps are undone, from last to first.
"""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from shim.backends.protocol import JobSet
from shim.errors import InvalidInputError, SchedulerError, ShimError, refuse_all, some_of
from shim.logs import hide, log
from shim.run import reuse
from shim.run.batching import by_shape, job_count, job_set
from shim.run.claims import Claim
from shim.run.keeper import Keeper, issue_keys
from shim.run.ledger import Filed
from shim.run.leftovers import Leftovers
from shim.run.shipping import ship_s5cmd
from shim.run.staging import Request, stage
from shim.run.tracker import Tracker
from shim.stage.parcels import Staged
from shim.stage.plan import Planner, exports
from shim.stage.shape import Shape
from shim.store import credentials
from shim.store.client import concurrently
from shim.task import names
from shim.workdir.keys import WorkdirKeys
from shim.workdir.states import State
from shim.workdir.submission import Batch, Entry, Submission

ELSEWHERE_GRACE_SECONDS = 600


@dataclass(frozen=True, slots=True)
class _Planned:
    staged: Staged
    entry: Entry


@dataclass(frozen=True)
class _Outgoing:
    jobs: JobSet
    planner: Planner
    batch: Batch
    policy: str | None


class Submitter:
    def __init__(self, tracker: Tracker, keeper: Keeper) -> None:
        self._tracker, self._keeper = tracker, keeper
        self._services, self._store, self._run = tracker.services, tracker.store, tracker.keys
        self._settings = tracker.services.settings
        # Launchers that share this name also share the lock, which the kernel frees when its holder dies.
        self._host = f"{socket.gethostname()}:{self._services.state.path}"

    def submit(self, request: Request) -> int:
        """Submit the tasks that are neither under way nor done. Returns how many those were."""
        by_shape(((task, None) for task in request.tasks), self._settings)  # refuses a bad one before any upload
        lock = FileLock(self._services.state.run_lock(self._run.id))
        try:
            lock.acquire(timeout=2)
        except Timeout:
            log.info(f"Waiting for another launcher to finish submitting to {self._run.name}.")
            lock.acquire()
        try:
            with Claim(self._store, self._run.root, "use") as claim:
                staged = stage(self._store, self._run, request, claim)
                planned = [_Planned(each, reuse.entry_of(each)) for each in staged]
                while needed := self._needed(planned):
                    leftovers = self._leftovers(needed)
                    outgoing = self._prepare([_sparing(each, leftovers) for each in needed], request.pack)
                    if record := self._record(outgoing, request.home):
                        self._hand_over_all(record, outgoing, list(leftovers.values()))
                        break
            return len(needed)
        finally:
            lock.release()

    def is_ours_to_resume(self, filed: Filed) -> bool:
        """A launcher on another machine may still be at work, and there is no lock to tell."""
        return filed.submission.host == self._host or time.time() - filed.created > ELSEWHERE_GRACE_SECONDS

    def _needed(self, planned: Sequence[_Planned]) -> list[_Planned]:
        tracker = self._tracker
        tracker.ledger.refresh()
        if not any(each.entry.name in tracker.ledger.current for each in planned):
            return list(planned)
        unconfirmed = {p.filed for p in tracker.ledger.open() if not p.filed.was_submitted}
        abandoned = {filed for filed in unconfirmed if self.is_ours_to_resume(filed) and self._disown(filed)}
        tracker.refresh()
        self._keeper.settle()
        conflicts: list[str] = []

        def why(each: _Planned) -> str | None:
            if not (placement := tracker.ledger.current.get(each.entry.name)):
                return "new"
            verdict = tracker.verdict(placement)
            if verdict.note and verdict.state is State.SUCCEEDED:
                return reuse.why_stale(self._store, placement, verdict.note, each.staged, each.entry)
            if verdict.state.is_final:
                return "it failed" if verdict.state is State.FAILED else "it was cancelled"
            if placement.filed in abandoned:
                return "its launcher stopped before submitting it"
            if changed := reuse.why_changed(self._store, placement, each.staged, each.entry):
                address = f"{self._run.name}/{each.entry.name}"
                conflicts.append(
                    f"{address} is still {verdict.state}, and {changed}. Wait for it, or `shim cancel` it."
                )
            return None

        reasons = concurrently(why, planned)
        refuse_all(conflicts)
        self._announce(planned, reasons)
        return [each for each, reason in zip(planned, reasons, strict=True) if reason]

    def _announce(self, planned: Sequence[_Planned], reasons: Sequence[str | None]) -> None:
        groups = defaultdict(list)
        for each, reason in zip(planned, reasons, strict=True):
            if reason:
                heading = "New" if reason == "new" else f"Running again, since {reason}"
            elif self._tracker.status(each.entry.name).state.is_final:
                heading = "Already done"
            else:
                heading = "Still under way, so attaching"
            groups[heading].append(each.entry.name)
        for heading, tasks in groups.items():
            log.info(f"{heading}: {some_of(tasks)}")

    def _disown(self, filed: Filed) -> bool:
        """If the scheduler never got this batch, make sure that it never will. Otherwise store its receipt."""
        directory = self._services.state.jobs(filed.token)
        if directory.path.exists():
            with FileLock(directory.lock):  # a dead launcher's agent may be in mid-submit
                if not self._is_known(filed):
                    directory.remove()
                    return True
        elif not self._is_known(filed):
            return True
        self._confirm(filed)
        return False

    def _is_known(self, filed: Filed) -> bool:
        backend = self._services.backend_of(filed.submission)
        if filed.token in backend.poll(self._run) or backend.history(filed.token, [0]):
            return True
        self._tracker.ledger.refresh()
        return filed.was_submitted

    def _confirm(self, filed: Filed) -> None:
        self._store.write(self._run.receipt(filed.token), b"")
        filed.has_receipt = True

    def _prepare(self, needed: Sequence[_Planned], pack: int) -> list[_Outgoing]:
        self._services.address()
        groups = by_shape(((each.staged.task, each) for each in needed), self._settings)
        return [self._outgoing(shape, batch, pack) for shape, batch in groups.items()]

    def _outgoing(self, shape: Shape, batch: Sequence[_Planned], pack: int) -> _Outgoing:
        settings, staged = self._settings, [each.staged for each in batch]
        # What is mounted takes no disk until it is read.
        fetched = 0 if settings.staging == "mount" else max(each.size for each in staged)
        shape = self._services.backend.admit(shape.with_default_disk(fetched, settings))
        s5cmd = ship_s5cmd(self._services, shape, job_count(len(batch), pack))
        endpoint, tasks = credentials.worker_endpoint(self._store), [each.task for each in staged]
        jobs = job_set(self._run, shape, tasks, pack=pack, settings=settings, endpoint=endpoint, s5cmd=s5cmd.source)
        planner = Planner(self._run, jobs.token, shape, staged, pack, s5cmd.path, settings)
        policy = self._policy(staged) if settings.scoped_credentials else None
        credentials.job_keys(self._store, policy)  # fails here, with nothing recorded, if STS refuses
        return _Outgoing(jobs, planner, Batch(jobs.token, pack, [each.entry for each in batch]), policy)

    def _policy(self, tasks: Sequence[Staged]) -> str:
        readable, writable = set(), {self._run.prefix}
        for staged in tasks:
            task = staged.task
            writable.add(staged.workdir)
            for output in (output for output in task.outputs if output.destination):
                writable |= {output.destination or "", names.s3_prefix(output.destination or "")}
            for source, parcel in zip(task.inputs, staged.inputs, strict=True):
                is_one = source.is_local or parcel.is_file
                readable.add(parcel.items[0].url if is_one else parcel.folder or names.s3_prefix(source.source))
            for mount, parcel in staged.s3_mounts:
                reached = mount.source if parcel.is_file else parcel.folder or names.s3_prefix(mount.source)
                (readable if mount.read_only else writable).add(reached)
        return credentials.scope_policy(readable, writable)

    def _leftovers(self, needed: Sequence[_Planned]) -> dict[str, Leftovers]:
        """By task name, for the work directories that may have been used before."""
        ledger = self._tracker.ledger
        used = ledger.current if ledger.last_number else set(self._store.folders(self._run.prefix))
        workdirs = {
            each.entry.name: WorkdirKeys(each.staged.workdir, each.entry.own_markers)
            for each in needed
            if each.entry.workdir or each.entry.name in used
        }
        found = concurrently(lambda workdir: Leftovers.read(self._store, workdir), list(workdirs.values()))
        return dict(zip(workdirs, found, strict=True))

    def _record(self, outgoing: Sequence[_Outgoing], home: dict[str, Any] | None) -> str | None:
        """The record's address; or None, if a launcher on another machine took this submission's number first."""
        ledger, address, settings = self._tracker.ledger, self._services.address(), self._settings
        where = (self._host, settings.backend, address.schedd, address.pool)
        submission = Submission(*where, settings.site(), [each.batch for each in outgoing], home=home)
        url = self._run.submission(ledger.last_number + 1)
        if not self._store.create(url, submission.encode()):
            return None
        ledger.file(url, submission, time.time())
        return url

    def _hand_over_all(self, record: str, outgoing: Sequence[_Outgoing], leftovers: Sequence[Leftovers]) -> None:
        try:
            for each in outgoing:
                self._fill_directory(each)
        except (ShimError, OSError):
            self._withdraw(record, outgoing, ())
            raise
        self._store.delete(url for each in leftovers for url in each.workdir.all_markers)
        try:
            for each in outgoing:
                self._hand_over(each.jobs)
        except InvalidInputError:
            self._withdraw(record, outgoing, leftovers)
            raise

    def _fill_directory(self, outgoing: _Outgoing) -> None:
        jobs, directory = outgoing.jobs, self._services.state.jobs(outgoing.jobs.token)
        ca_bundle = credentials.ca_bundle(self._store) if jobs.ships_ca_bundle else None
        with self._services.state.writing():
            directory.fill(outgoing.planner.plans(), _secrets(jobs, outgoing.planner.tasks), ca_bundle)
        directory.tag(self._run.id)
        directory.write_grant(credentials.store_address(self._store), outgoing.policy)
        issue_keys(self._store, directory)

    def _hand_over(self, jobs: JobSet) -> None:
        filed = self._tracker.ledger.batches[jobs.token]
        try:
            self._services.backend.submit(jobs)
        except SchedulerError as error:
            # The schedd may have committed the jobs and failed to say so.
            try:
                if self._disown(filed):
                    raise InvalidInputError(str(error)) from None
            except SchedulerError:
                raise SchedulerError(f"{error}. They may be queued: `shim wait {self._run.name}` finds out.") from None
        else:
            self._confirm(filed)

    def _withdraw(self, record: str, outgoing: Sequence[_Outgoing], leftovers: Sequence[Leftovers]) -> None:
        ledger, tokens = self._tracker.ledger, [each.jobs.token for each in outgoing]
        accepted = [token for token in tokens if ledger.batches[token].was_submitted]
        for token in accepted:
            self._services.backend.cancel(token)
        for token in tokens:
            self._services.state.jobs(token).remove()
        concurrently(lambda each: each.restore_markers(self._store), leftovers)
        self._store.delete([record, *map(self._run.receipt, accepted)])
        ledger.forget(record)


def _sparing(planned: _Planned, leftovers: Mapping[str, Leftovers]) -> _Planned:
    found = leftovers.get(planned.entry.name)
    return _Planned(found.sparing(planned.staged), planned.entry) if found else planned


def _secrets(jobs: JobSet, tasks: Sequence[Staged]) -> dict[str, str]:
    """By file name, shell code that exports those of the task whose index is in $1."""
    files: defaultdict[str, str] = defaultdict(str)
    for index, task in enumerate(staged.task for staged in (tasks if jobs.secrets_differ else tasks[:1])):
        given = {name: secret.get_secret_value() for name, secret in task.secret_env.items()}
        values = {name: given[name] if name in given else os.environ[name] for name in task.secrets}
        hide(*values.values())
        code = "\n".join([*exports(values), ""])
        files[jobs.secrets(index // jobs.pack)] += f"case $1 in {index})\n{code}esac\n" if jobs.secrets_differ else code
    return files
