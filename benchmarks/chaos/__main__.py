import os
import random
import secrets
import sys
import time
from contextlib import ExitStack
from functools import partial

import click

from benchmarks.bench import SHIM, new_name, output, own_sandbox
from benchmarks.chaos import partitions
from benchmarks.chaos.audit import LEASE_SECONDS, Audit
from benchmarks.chaos.edits import check_edits
from benchmarks.chaos.pipeline import Pipeline
from benchmarks.chaos.storm import Storm, fillable_disks
from benchmarks.chaos.table import Checkpoints, Table
from tests.support.proxy import Proxy

WORK = {"table": Table, "pipeline": Pipeline, "checkpoints": Checkpoints}


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--tasks", "count", default=300, show_default=True, help="Or a pipeline's rows, or the actions of a user who edits."
)
@click.option("--work", "kind", type=click.Choice([*WORK, "edits"]), default="table", show_default=True)
@click.option("--pack", default=1, show_default=True)
@click.option("--auto", is_flag=True, help="Let the shim size the memory and the disk.")
@click.option("--unkind", is_flag=True, help="Add a broken worker, killed workers, full disks and damaged downloads.")
@click.option("--default-intervals", is_flag=True, help="Negotiate and apply policy once a minute.")
@click.option("--hosts", is_flag=True, help="Use a pool of several hosts, with a far store and links that are cut.")
def main(
    seed: int, count: int, kind: str, pack: int, auto: bool, unkind: bool, default_intervals: bool, hosts: bool
) -> None:
    """Run tasks while a seeded choice of faults is made every few seconds, run the command again, and audit it all.

    The seed fixes the data and the choices, and not their timing. A kind of fault that never happened is a finding.
    """
    if kind == "edits":
        check_edits(seed, count)
        return
    began, chance, name = time.monotonic(), random.Random(seed), new_name()
    os.environ["CHAOS_TOKEN"] = secrets.token_hex(16)
    with ExitStack() as running:
        if hosts:
            bench, lease = running.enter_context(partitions.far_bench()), partitions.LEASE_SECONDS
            storm_of = partial(partitions.FarStorm, bench)
        else:
            sandbox = own_sandbox(4 if unkind else 8, unkind=unkind, default_intervals=default_intervals)
            bench, lease = running.enter_context(sandbox), LEASE_SECONDS
            running.enter_context(fillable_disks(bench))
            storm_of = partial(Storm, bench, running.enter_context(Proxy(bench.sandbox.store.endpoint)))
        work, audit = WORK[kind](bench, chance, name, count), Audit(bench, name, os.environ["CHAOS_TOKEN"])
        flags = ["--name", name, "--image", bench.image, "--pack", str(pack), "--secret", "CHAOS_TOKEN"]
        flags += ["--submit-key", f"job_lease_duration={lease}"]
        flags += ["--memory", "auto", "--disk", "auto"] if auto else []
        storm = storm_of(chance, name, ["run", *flags, *work.words])
        storm.rage(lambda: work.tasks_left(audit.ever_ended()), 8 if default_intervals else 2 if hosts else 1)
        storm.die_down()
        click.echo(f"{count} tasks, seed {seed}, {time.monotonic() - began:.0f} s. Faults: {dict(storm.faults)}")
        findings = work.findings() | audit.findings()
        findings["kinds of fault that never happened"] = sum(not count for count in storm.faults.values())
        for finding, number in findings.items():
            click.echo(f"{number:4} {finding}")
        if any(findings.values()):
            click.echo(storm.log.read_text()[-5000:] + output(*SHIM, "why", name))
            sys.exit(1)


main()
