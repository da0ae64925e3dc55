"""What the schedulers last said of a run's jobs. A query that fails leaves the last word standing."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from shim.backends.protocol import Backend, Cluster, JobView, Phase
from shim.errors import SchedulerError
from shim.logs import log
from shim.run.ledger import Filed
from shim.run.reconcile import forgotten
from shim.run.services import Services
from shim.task.units import format_duration
from shim.workdir.keys import RunKeys

REMIND_SECONDS = 300
_UNHEARD = JobView(Phase.IDLE)
_UNSUBMITTED = JobView(Phase.IDLE, reason="Not handed to the scheduler yet. If its launcher died, `shim wait` does it.")
_GONE = (Phase.ENDED, Phase.REMOVED)


class Outage:
    """Warns when a service stops answering, reminds now and then, and says when it is back."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._began = self._warned = 0.0
        self.failures = 0

    def failed(self, error: Exception) -> None:
        now = time.monotonic()
        self.failures += 1
        if self.failures == 1:
            self._began = self._warned = now
            log.warning(
                f"{str(error).rstrip('.')}. States may be out of date; nothing is marked failed or resubmitted."
            )
        elif now - self._warned > REMIND_SECONDS:
            self._warned = now
            log.warning(f"The {self._service} has not answered for {format_duration(now - self._began)}. Still trying.")

    def recovered(self) -> None:
        if self.failures:
            log.info(f"The {self._service} answers again.")
        self.failures = 0


class Sightings:
    def __init__(self, services: Services, run: RunKeys) -> None:
        self._services = services
        self._run = run
        self._clusters: dict[str, Cluster] = {}  # of the batches that the scheduler has answered for
        self._views: defaultdict[str, dict[int, JobView]] = defaultdict(dict)
        self._missing_since: dict[tuple[str, int], float] = {}
        self._unsubmitted: set[str] = set()
        self.outage = Outage("scheduler")

    def view(self, filed: Filed, job: int) -> JobView:
        if filed.token in self._unsubmitted:
            return _UNSUBMITTED
        return self._views[filed.token].get(job, _UNHEARD)

    def is_queued(self, filed: Filed) -> bool:
        """Whether any of the batch may still be in the queue."""
        cluster = self._clusters.get(filed.token)
        return cluster is None or bool(cluster.jobs) or cluster.unborn_from is not None

    def seems_unsubmitted(self, filed: Filed) -> bool:
        return filed.token in self._unsubmitted and not self.outage.failures

    def query(self, awaited: Mapping[Filed, Collection[int]]) -> bool:
        """One query a scheduler. Returns whether any awaited job is missing from the queue."""
        by_backend: defaultdict[Backend, list[Filed]] = defaultdict(list)
        any_missing, failure = False, None
        for filed in awaited:
            by_backend[self._services.backend_of(filed.submission)].append(filed)
        for backend, batches in by_backend.items():
            try:
                clusters = backend.poll(self._run)
            except SchedulerError as error:
                failure = error
                continue
            for filed in batches:
                any_missing |= self._take(filed, clusters.get(filed.token), awaited[filed])
        if failure:
            self.outage.failed(failure)
        else:
            self.outage.recovered()
        return any_missing

    def _take(self, filed: Filed, cluster: Cluster | None, jobs: Collection[int]) -> bool:
        self._clusters[filed.token] = cluster or Cluster()
        self._unsubmitted.discard(filed.token)
        if not cluster and not filed.was_submitted and not self._views[filed.token]:
            self._unsubmitted.add(filed.token)
            return False
        views, any_missing = self._views[filed.token], False
        for job in jobs:
            if view := self._clusters[filed.token].view(job):
                views[job] = view
                self._missing_since.pop((filed.token, job), None)
            elif views.get(job, _UNHEARD).phase not in _GONE:
                self._missing_since.setdefault((filed.token, job), time.monotonic())
                any_missing = True
        return any_missing

    def trace(self, filed: Filed, jobs: Collection[int]) -> None:
        """Learn from the history how the missing ones among these jobs ended."""
        missing = [job for job in jobs if (filed.token, job) in self._missing_since]
        if not missing:
            return
        patience = 0
        try:
            ended = self._services.backend_of(filed.submission).history(filed.token, missing)
        except SchedulerError as error:
            log.debug("history failed", error=str(error))
            ended, patience = {}, self._services.settings.lost_after
        for job in missing:
            if job in ended or time.monotonic() - self._missing_since[filed.token, job] >= patience:
                self._views[filed.token][job] = ended.get(job) or forgotten(self.view(filed, job))
                del self._missing_since[filed.token, job]
