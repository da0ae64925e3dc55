"""`make chaos`: a run under evictions, killed launchers, a killed schedd and store outages, and then an audit."""

import hashlib
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import click

from benchmarks.bench import SHIM, Bench, new_name, output, own_sandbox
from shim.formats.keys import RunKeys
from shim.settings import load_settings
from shim.store.client import Store
from shim.track.run_index import RunIndex, SubmittedTask
from tests.support.condor import first_schedd
from tests.support.proxy import Proxy, flip_a_byte, hang_up, refuse
from tests.support.waiting import eventually

# Every twentieth task fails on purpose, after it has written its output, so that a false success has a chance.
COMMAND = 'cat in in >out; sleep "$SHIM_ROW_pause"; echo "$SHIM_ROW_name" >>out; exit "$SHIM_ROW_code"'
DEADLINE_SECONDS = 3000
JOB_ID = 'strcat(ClusterId, ".", ProcId)'


class Chaos:
    def __init__(self, bench: Bench, proxy: Proxy, seed: int, count: int, pack: int) -> None:
        self.pack = pack
        self.bench, self.proxy, self.random = bench, proxy, random.Random(seed)
        self.name, self.directory = new_name(), bench.directory()
        self.inputs = {f"t{n}": self.random.randbytes(self.random.randrange(1, 200_000)) for n in range(count)}
        self.codes = {task: 3 if number % 20 == 0 else 0 for number, task in enumerate(self.inputs)}
        self.faults: Counter[str] = Counter()
        self.run_index = RunIndex(Store(load_settings()), RunKeys(load_settings().required_root, self.name))
        self.log = (self.directory / "launchers.log").open("w")
        self.launcher = self.start(self.prepare())

    def prepare(self) -> list[str]:
        (inputs := self.directory / "inputs").mkdir()
        for task, content in self.inputs.items():
            (inputs / task).write_bytes(content)
        output("s5cmd", "cp", f"{inputs}/", f"s3://data/{self.name}/")
        rows = (f"{task},{self.random.randrange(4)},{code}\n" for task, code in self.codes.items())
        (table := self.directory / "tasks.csv").write_text("name,pause,code\n" + "".join(rows))
        self.command = ["run", "--name", self.name, "--each", str(table), "--image", self.bench.image]
        self.command += ["--pack", str(self.pack)]
        self.command += ["-i", f"in=s3://data/{self.name}/{{{{name}}}}", "-o", "out", "--", "sh", "-c", COMMAND]
        return self.command

    def start(self, words: list[str]) -> "subprocess.Popen[bytes]":
        env = os.environ | {"AWS_ENDPOINT_URL": self.proxy.endpoint, "SHIM_HOLD_BACKOFF": "5s"}
        return subprocess.Popen([*SHIM, *words], env=env, stdout=self.log, stderr=self.log)

    def relaunch(self) -> None:
        self.launcher = self.start(self.random.choice([self.command, ["wait", self.name]]))

    def evict(self) -> int:
        running = _try("condor_q", "-all", "-constraint", "JobStatus == 2", "-af", JOB_ID).split()
        victims = self.random.sample(running, min(2, len(running)))
        manner = self.random.choice([(), ("-fast",)])  # with SIGTERM first, or without
        return _try("condor_vacate_job", *manner, *victims).count("vacated") if victims else 0

    def kill_launcher(self) -> int:
        self.launcher.kill()
        self.launcher.wait()
        self.relaunch()
        return 1

    def kill_schedd(self) -> int:
        if schedd := first_schedd(self.bench.sandbox):
            schedd.kill()
        return int(bool(schedd))

    def cut_off_store(self) -> int:
        outage = self.proxy.on(".*", "", self.random.choice([hang_up, refuse(503, "SlowDown")]))
        time.sleep(self.random.uniform(2, 15))
        outage.times = 0
        return 1

    def damage_downloads(self) -> int:
        self.proxy.on("GET", f"/data/{self.name}/t", flip_a_byte, times=2)
        return 1

    def storm(self) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        for _ in range(6):  # these fall among the steps of submitting
            time.sleep(self.random.uniform(0.5, 3))
            self.faults["kill_launcher"] += self.kill_launcher()
        kinds = {self.evict: 12, self.kill_launcher: 5, self.cut_off_store: 1, self.kill_schedd: 1}
        kinds |= {self.damage_downloads: 3} if self.bench.sandbox.workers else {}
        # The same command runs the failed tasks again, so the storm ends when every task has had a result.
        while len(self.ever_ended()) < len(self.codes) and time.monotonic() < deadline:
            if self.launcher.poll() is not None:
                self.relaunch()  # it could not start while the store or the schedd was down
            [fault] = self.random.choices(list(kinds), list(kinds.values()))
            self.faults[fault.__name__] += fault()
            time.sleep(self.random.uniform(1, 6))
        self.launcher.kill()
        self.launcher.wait()
        eventually(lambda: _try("condor_q", "-totals"))  # the schedd may still be down from the last kill
        self.start(["wait", self.name]).wait(timeout=DEADLINE_SECONDS)

    def submitted_tasks(self) -> list[SubmittedTask]:
        self.run_index.refresh()
        return [submitted for placed in self.run_index.submitted_tasks.values() for submitted in placed]

    def ever_ended(self) -> set[str]:
        return {submitted.entry.name for submitted in self.submitted_tasks() if submitted.has_ended}

    def audit(self) -> dict[str, int]:
        statuses = {s["task"]: s for s in map(json.loads, output(*SHIM, "status", self.name, "--json").splitlines())}
        output(*SHIM, "fetch", self.name, got := self.directory / "got")
        succeeded = [task for task, status in statuses.items() if status["state"] == "succeeded"]
        markers = {task: output("s5cmd", "cat", f"{status['workdir']}.exitcode") for task, status in statuses.items()}
        return {
            "false successes": sum(self.codes[task] != 0 for task in succeeded),
            "tasks with no final state": sum(
                statuses[task]["state"] not in ("succeeded", "failed") for task in self.codes
            ),
            "tasks with another result than their command's": sum(
                statuses[t]["exit_code"] != c for t, c in self.codes.items()
            ),
            "markers that disagree": sum(markers[task] != str(code) for task, code in self.codes.items()),
            "outputs with a wrong digest": sum(not self.is_right(got / task / "out", task) for task in self.inputs),
            "duplicate jobs": self.duplicates(),
            "jobs left in the queue": len(output("condor_q", "-all", "-af", "ClusterId").split()),
        }

    def is_right(self, path: Path, task: str) -> bool:
        expected = hashlib.sha256(self.inputs[task] * 2 + f"{task}\n".encode())
        return path.exists() and hashlib.sha256(path.read_bytes()).digest() == expected.digest()

    def duplicates(self) -> int:
        """A task may have had a second job only after the one before had failed."""
        kept = sorted(self.bench.sandbox.directory.glob("pool/spool/every-job/history.*"))
        (whole := self.directory / "history").write_text("".join(f"{path.read_text()}***\n" for path in kept))
        source = ["-file", whole] if kept else []  # an unkind schedd's own is short
        history = output("condor_history", *source, "-af", "ShimToken", "ProcId", "ClusterId").splitlines()
        # A schedd that is killed as it retires a job writes that same job to its history twice.
        click.echo(f"{len(history)} history entries, of {len(set(history))} distinct jobs")
        jobs = Counter(entry.rpartition(" ")[0] for entry in set(history))
        superseded = (p for p in self.submitted_tasks() if p is not self.run_index.current[p.entry.name])
        early = (p for p in superseded if not any(note.state == "failed" for note in p.notes))
        assert len(jobs) * self.pack >= len(self.codes), "the history is incomplete"
        return sum(jobs[f"{p.batch.token} {p.job}"] for p in early) + jobs.total() - len(jobs)


def _try(*words: str) -> str:
    """The schedd may be down."""
    return subprocess.run(words, capture_output=True, text=True).stdout


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--tasks", "count", default=300, show_default=True)
@click.option("--pack", default=1, show_default=True)
@click.option("--unkind", is_flag=True, help="On three workers, one of them broken, and with damaged downloads.")
def main(seed: int, count: int, pack: int, unkind: bool) -> None:
    began = time.monotonic()
    with own_sandbox(4 if unkind else 8, unkind) as bench, Proxy(bench.sandbox.store.endpoint) as proxy:
        chaos = Chaos(bench, proxy, seed, count, pack)
        chaos.storm()
        click.echo(f"{count} tasks, seed {seed}, {time.monotonic() - began:.0f} s. Faults: {dict(chaos.faults)}")
        findings = chaos.audit()
        findings["kinds of fault that never happened"] = sum(not count for count in chaos.faults.values())
        for finding, number in findings.items():
            click.echo(f"{number:4} {finding}")
        if any(findings.values()):
            click.echo(Path(chaos.log.name).read_text()[-5000:] + output(*SHIM, "why", chaos.name))
            sys.exit(1)


if __name__ == "__main__":
    main()
