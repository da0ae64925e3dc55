"""The process that calls the HTCondor bindings: one JSON request a line in, one JSON reply a line out.

The bindings take no timeout and hold the GIL, so a hung schedd would freeze whoever called them. Here an
alarm ends the process instead. It runs as a script and imports nothing of the shim's, to start quickly.
"""

import json
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import classad2
import htcondor2
from filelock import FileLock

Ad = dict[str, Any]
_COMPLAINTS = ("Reason", "Message", "ErrorMsg")  # of evictions, shadow exceptions and starter errors
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_SIZES = ("Cpus", "Memory", "Disk", "GPUs")


def _plain(ad: Any, attributes: list[str]) -> Ad:
    values = ((name, ad.eval(name)) for name in attributes if name in ad)
    return {name: value for name, value in values if type(value) in (bool, int, float, str)}


class Agent:
    def __init__(self, schedd: str | None, pool: str | None) -> None:
        self._name = schedd
        self._pool = pool or htcondor2.param.get("COLLECTOR_HOST")

    def _collector(self) -> Any:
        return htcondor2.Collector(self._pool)

    def _location(self) -> Any:
        """Looked up for every call, since a restarted schedd may have moved. The local one costs a file read."""
        if self._pool == htcondor2.param.get("COLLECTOR_HOST"):
            try:
                local = htcondor2.Collector().locate(htcondor2.DaemonType.Schedd)
                if self._name in (None, local["Name"]):
                    return local
            except htcondor2.HTCondorException:
                if self._name is None:
                    raise
        ads = self._collector().query(
            htcondor2.AdType.Schedd, projection=["Name", "Machine", "MyAddress", "MyType", "CondorVersion"]
        )
        # `second` will do for `second@host`, and no name for the pool's only schedd.
        found = [ad for ad in ads if ad["Name"] == self._name]
        found = found or [ad for ad in ads if self._name in (None, ad["Name"].partition("@")[0])]
        if len(found) != 1:
            known = ", ".join(sorted(ad["Name"] for ad in ads)) or "none"
            raise LookupError(f"choose one of the pool's schedds with --schedd; it has {known}")
        return found[0]

    def _schedd(self) -> Any:
        return htcondor2.Schedd(self._location())

    def locate(self) -> Ad:
        location = self._location()
        htcondor2.Schedd(location).query("false", ["ClusterId"], limit=1)
        is_here = location["Machine"].lower() == htcondor2.param["FULL_HOSTNAME"].lower()
        return {"name": location["Name"], "pool": self._pool, "is_here": is_here}

    def submit(self, description: str, count: int, spool: bool, is_here: bool, lock: str, keys: str) -> list[str]:
        """Returns HTCondor's warnings. The lock keeps a later launcher from looking for these jobs too early."""
        with FileLock(lock), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if not Path(keys).exists():
                raise LookupError("another launcher has taken this batch over")
            schedd, keys_of_job = self._schedd(), htcondor2.Submit(description)
            # The site's step for Kerberos or tokens, as condor_submit takes it. It works only on the schedd's host.
            if is_here and (url := keys_of_job.issue_credentials()):
                raise PermissionError(f"the site needs a credential from you. Visit {url} and submit again")
            result = schedd.submit(keys_of_job, count=count, spool=spool)
            if spool:
                try:
                    schedd.spool(result)
                except htcondor2.HTCondorException:
                    schedd.act(htcondor2.JobAction.Remove, f"ClusterId == {result.cluster()}")
                    raise
        return [str(warning.message).strip() for warning in caught]

    def query(self, constraint: str, attributes: list[str]) -> list[Ad]:
        ads = self._schedd().query(constraint, attributes, opts=htcondor2.QueryOpt.IncludeClusterAd)
        return [_plain(ad, attributes) for ad in ads]

    def history(self, constraint: str, attributes: list[str], most: int) -> list[Ad]:
        return [_plain(ad, attributes) for ad in self._schedd().history(constraint, attributes, match=most)]

    def remove(self, constraint: str) -> None:
        counts = self._schedd().act(htcondor2.JobAction.Remove, constraint)
        if counts.get("TotalPermissionDenied"):
            raise PermissionError("these jobs belong to another user")

    def machines(self, attributes: list[str]) -> list[Ad]:
        ads = self._collector().query(htcondor2.AdType.Startd, 'SlotType =!= "Dynamic"', attributes)
        return [_plain(ad, attributes) for ad in ads]

    def match(self, constraint: str, attributes: list[str]) -> Ad | None:
        """One job's attributes, with how many machines would take it now, and how many once emptied."""
        jobs = self._schedd().query(constraint, limit=1)
        if not jobs:
            return None
        job, counts = jobs[0], {"free": 0, "fitting": 0}
        for machine in self._collector().query(htcondor2.AdType.Startd, 'SlotType =!= "Dynamic"'):
            counts["free"] += machine.get("State") == "Unclaimed" and job.symmetricMatch(machine)
            machine.update({size: machine.get(f"TotalSlot{size}", 0) for size in _SIZES})
            counts["fitting"] += job.symmetricMatch(machine)
        return _plain(job, attributes) | counts

    def logged_endings(self, log: str, jobs: list[int]) -> list[Ad]:
        """For those of the jobs that have left the queue, as much of their history ads as the event log tells."""
        kinds = htcondor2.JobEventType
        ads: dict[int, Ad] = {job: {"ProcId": job, "NumShadowStarts": 0} for job in jobs}
        for event in htcondor2.JobEventLog(log).events(stop_after=0):
            if (ad := ads.get(event.proc)) is None:
                continue
            ad.update(ClusterId=event.cluster, EnteredCurrentStatus=event.timestamp)
            if event.type == kinds.EXECUTE:
                ad.update(NumShadowStarts=ad["NumShadowStarts"] + 1, LastRemoteHost=event.get("SlotName"))
            elif event.type == kinds.JOB_HELD:
                ad.update({f"Last{name}": event[name] for name in _HOLD if name in event}, LastJobStatus=5)
            elif event.type == kinds.JOB_RELEASED:
                ad.update(LastJobStatus=1)
            elif event.type == kinds.JOB_ABORTED:
                ad.update(JobStatus=3, RemoveReason=event.get("Reason", ""))
            elif event.type == kinds.JOB_TERMINATED:
                ad.update(JobStatus=4, ExitBySignal=not event["TerminatedNormally"])
                ad.update(ExitCode=event.get("ReturnValue", 0), ExitSignal=event.get("TerminatedBySignal"))
        return [ad for ad in ads.values() if "JobStatus" in ad]

    def last_complaint(self, log: str, job: int) -> str | None:
        """What a worker last said of a job. Removing the job blanks this in its ad, but not in the event log."""
        events = (event for event in htcondor2.JobEventLog(log).events(stop_after=0) if event.proc == job)
        failures = (event for event in events if event.type != htcondor2.JobEventType.JOB_ABORTED)
        return [None, *(event[key] for event in failures for key in _COMPLAINTS if key in event)][-1]


def main() -> None:
    # The bindings print to stdout now and then.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    agent = Agent(*json.loads(sys.argv[1]))
    for line in sys.stdin:
        method, seconds, arguments = json.loads(line)
        signal.alarm(seconds)
        try:
            reply = {"value": getattr(agent, method)(**arguments)}
        except (htcondor2.HTCondorException, classad2.ClassAdException, LookupError, OSError, ValueError) as error:
            reply = {"error": " ".join(str(error).split())}
        signal.alarm(0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
