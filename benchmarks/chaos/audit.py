"""What must hold after any run, whatever its tasks were."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from benchmarks.bench import Bench, output
from benchmarks.scheduling import queued
from shim.formats.keys import RunKeys
from shim.formats.records import MAX_RECORD_BYTES
from shim.launcher.run_index import RunIndex
from shim.plan.members import Attempt
from shim.plan.reconcile import deciding_note
from shim.settings import load_settings
from shim.store.client import Store, concurrently
from tests.support.waiting import eventually

LEASE_SECONDS = 90  # a killed worker's jobs would otherwise wait 40 minutes

SESSION_TOKEN = r"eyJhbGciOiJIUzUxMi[\w.-]{100}"  # MinIO's narrow keys come with a JWT


class Audit:
    def __init__(self, bench: Bench, name: str, secret: str) -> None:
        self.bench, self.store = bench, Store(load_settings())
        self.run_index = RunIndex(self.store, RunKeys(load_settings().required_root, name))
        self.secrets = re.compile(f"{secret}|{bench.secret_key}|{SESSION_TOKEN}".encode())
        self.saw_keys = False

    def attempts(self) -> list[Attempt]:
        self.run_index.refresh()
        return [attempt for batch in self.run_index.members.batches.values() for attempt in batch.attempts]

    def ever_ended(self) -> set[str]:
        # While jobs are queued their keys are on this disk, which shows that the search can find them.
        self.saw_keys = self.saw_keys or bool(self.files_with_a_secret([self.bench.places.state]))
        return {submitted.name for submitted in self.attempts() if submitted.has_ended}

    def await_leases(self) -> None:
        """A schedd and a worker that have lost each other keep the job, and its files, until its lease ends."""
        if lingering := queued():
            click.echo(f"Still in the queue after the last result: {lingering}")
        disks = self.bench.places.workers
        with suppress(AssertionError):
            eventually(lambda: not any(any(each.glob("dir_*")) for each in disks) and not queued(), 2 * LEASE_SECONDS)

    def findings(self) -> dict[str, int]:
        self.await_leases()
        failures = self.failures()
        click.echo(f"Failures that were not the command's, before a rerun: {dict(Counter(c for c, _ in failures))}")
        alike = defaultdict(list)
        for _, reason in failures:
            alike[re.sub(r"\d+", "N", reason)].append(reason)
        for reasons in sorted(alike.values(), key=len, reverse=True)[:8]:
            click.echo(f"  {len(reasons)} times, like: {reasons[-1][:300]}")
        logs = [each.url for each in self.store.objects(self.run_index.run.prefix) if each.url.endswith("/log")]
        stopped = concurrently(lambda url: b"] Stopped: " in self.store.read(url, MAX_RECORD_BYTES), logs)
        click.echo(f"{sum(stopped)} executions found that another had taken their place.")
        by_broken = (cause == "image" or "broken" in reason for cause, reason in failures)
        return {
            "lost tasks": sum(cause == "lost" for cause, _ in failures),
            "tasks failed by the broken worker": sum(by_broken),
            "duplicate jobs": self.duplicates(),
            "jobs left in the queue": len(queued()),
            "files and objects that hold a key": self.leaks(),
        }

    def failures(self) -> list[tuple[str, str]]:
        """The cause and the reason of each, in any submission."""
        notes = filter(None, (deciding_note(submitted.notes) for submitted in self.attempts()))
        return [
            (str(note.cause or note.state), self.store.read(self.run_index.url_of(note), MAX_RECORD_BYTES).decode())
            for note in notes
            if note.exit_code is None
        ]

    def duplicates(self) -> int:
        """A task may have had a second job only after the one before had ended."""
        kept = sorted(self.bench.places.every_job.glob("history.*"))
        (whole := self.bench.directory() / "history").write_text("".join(f"{p.read_text()}***\n" for p in kept))
        source = ["-file", whole] if kept else []  # an unkind schedd's own is short
        attributes = ["ShimToken", "ProcId", "ClusterId", "NumHoldsByReason.HookPrepareJobFailure ?: 0"]
        ads = [line.split() for line in output("condor_history", *source, "-af", *attributes).splitlines()]
        # A schedd that is killed as it retires a job writes that same job to its history twice.
        turned_away = {(token, job, cluster): int(count) for token, job, cluster, count in ads}
        click.echo(f"{len(turned_away)} jobs, which the broken worker refused {sum(turned_away.values())} times.")
        jobs = Counter((token, int(job)) for token, job, _ in turned_away)
        early = (p for p in self.attempts() if not p.has_ended and p is not self.run_index.members[p.name].last)
        ran = {(p.batch.token, p.job) for p in self.attempts() if p.has_ended}
        assert len(ran & jobs.keys()) > 0.99 * len(ran), f"the history lacks {ran - jobs.keys()}"
        return sum(jobs[p.batch.token, p.job] for p in early) + jobs.total() - len(jobs)

    def leaks(self) -> int:
        """In the job ads, the pool's logs, the workers' disks, the launchers' logs and state, and the bucket."""
        assert self.saw_keys
        state, workers, every_job, others = self.bench.places
        found = self.files_with_a_secret([state, *workers, every_job, *others])
        found += [p.name for p in self.attempts() if self.secrets.search(p.want.definition.encode())]
        for leak in found[:10]:
            click.echo(f"  A key is in {leak}")
        return len(found)

    def files_with_a_secret(self, places: Iterable[Path]) -> list[str]:
        found = []
        for path in (path for place in places for path in place.rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file() and self.secrets.search(path.read_bytes()):
                    found.append(str(path))
        return found
