"""The cost of work on very many tasks or files, each at a size and at ten times that size."""

import gzip
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import SHIM, Bench, Cost, cost, new_name, output
from benchmarks.scheduling import NEVER_MATCH, Row, drain, in_turn
from tests.support.proxy import Proxy

SIZES = (1_000, 10_000)
SUBMIT_LOOP = """
import shim, sys
pool = shim.Executor(sys.argv[1], submit={"requirements": "false"})
for _ in range(int(sys.argv[3])):
    pool.submit(shim.Task(image=sys.argv[2], command="true"))
pool.shutdown(wait=False)
"""
FINISHED_LOOP = """
import shim, sys
pool = shim.Executor(sys.argv[1])
for name in (f"t{number}" for number in range(int(sys.argv[3]))):
    fields = {"inputs": ["s3://data/reference"], "outputs": ["out"], "env": {"SHIM_ROW_n": name}}
    pool.submit(shim.Task(name=name, image=sys.argv[2], command=["cp", "reference", "out"], **fields))
pool.shutdown(wait=False)
"""
SCATTER = """
import shim, sys
pool = shim.Executor(sys.argv[1], submit={"requirements": "false"})
inputs = ([f"in=step://task/d/{number + 1}"] for number in range(int(sys.argv[3])))
pool.map(shim.Task(name=f"c{n}", image=sys.argv[2], command="true", inputs=each) for n, each in enumerate(inputs))
pool.shutdown(wait=False)
"""


def _row(work: str, small: Cost, large: Cost, *, shows_progress: bool = True) -> Row:
    said = "" if " of 10000" in large.said or not shows_progress else ", and no progress"
    took = f"{large.cpu_seconds:.1f} s of CPU, in {large.seconds:.0f} s{said}"
    return (
        work,
        took,
        f"{small.cpu_seconds:.1f} s for 1,000",
        f"{large.cpu_seconds / small.cpu_seconds:.1f} times the CPU",
    )


def submit_loop(bench: Bench) -> Iterator[Row]:
    def loop(count: int) -> tuple[float, int]:
        with Proxy(bench.sandbox.store.endpoint) as proxy:
            took = cost(
                sys.executable, "-Pc", SUBMIT_LOOP, new_name(), bench.image, count, AWS_ENDPOINT_URL=proxy.endpoint
            )
        drain()
        return took.cpu_seconds, sum(request.size + request.sent for request in proxy.requests)

    (few_cpu, few_bytes), (cpu, sent) = loop(300), loop(3000)
    yield (
        "`Executor.submit` 3,000 times",
        f"{cpu:.1f} s of CPU, {sent / 1e6:.1f} MB",
        f"{few_cpu:.1f} s and {few_bytes / 1e6:.2f} MB for 300",
        f"{cpu / few_cpu:.1f} times the CPU, {sent / few_bytes:.1f} times the bytes",
    )


def cancelling(bench: Bench) -> Iterator[Row]:
    def cancel_and_clean(count: int) -> tuple[Cost, Cost]:
        alone = {"SHIM_ROOT": f"s3://shim/{new_name()}"}  # `clean` reads the record of every run under the root
        output(*bench.run_words(name := new_name(), count, "--detach", *NEVER_MATCH), "--", "true", **alone)
        costs = cost(*SHIM, "cancel", name, **alone), cost(*SHIM, "clean", name, **alone)
        assert name not in output(*SHIM, "list", **alone)
        drain()
        return costs

    small, large = map(cancel_and_clean, SIZES)
    yield _row("`cancel` of 10,000 tasks", small[0], large[0])
    yield _row("`clean` of the same", small[1], large[1])


def fetching(bench: Bench) -> Iterator[Row]:
    for count in SIZES:
        make = f'mkdir d; n=0; while [ $((n += 1)) -le {count} ]; do printf "%01024d" $n >d/$n; done'
        output(*SHIM, "run", "--name", name := new_name(), "--image", bench.image, "-o", "d", "--", "sh", "-ec", make)
        got, source = bench.directory() / "got", f"{os.environ['SHIM_ROOT']}/{name}/task/d/*"

        def timed(*words: object, got: Path = got, count: int = count) -> float:
            seconds = cost(*words).seconds
            assert len(list((got / "d").iterdir())) == count
            shutil.rmtree(got)
            return seconds

        fetches = [(*SHIM, "fetch", name, got), ("s5cmd", "cp", source, f"{got}/d/")]
        ours, alone = in_turn(*(lambda words=words: timed(*words) for words in fetches), rounds=bench.rounds or 5)
        yield (
            f"`fetch` of {count:,} files of 1 KB",
            f"{ours:.1f} s",
            f"{alone:.1f} s",
            f"{ours / alone:.2f} times the time",
        )


def scattering(bench: Bench) -> Iterator[Row]:
    def scatter(count: int) -> Cost:
        make = f"mkdir d; n=0; while [ $((n += 1)) -le {count} ]; do echo $n >d/$n; done"
        output(*SHIM, "run", "--name", name := new_name(), "--image", bench.image, "-o", "d", "--", "sh", "-ec", make)
        took = cost(sys.executable, "-Pc", SCATTER, name, bench.image, count)
        assert f'"open": {count}' in output(*SHIM, "list", "--json").splitlines()[-1]
        drain()
        return took

    yield _row("Queue 10,000 children of one parent, a file each", *map(scatter, SIZES), shows_progress=False)


def sharing_a_prefix(bench: Bench) -> Iterator[Row]:
    def plans(rows: int) -> tuple[int, float]:
        home, name = bench.directory(), new_name()
        for path in (*(f"shared/{n}" for n in range(2000)), *(f"own/t{n}" for n in range(rows))):
            (home / path).parent.mkdir(exist_ok=True)
            (home / path).write_text(path)
        output("s5cmd", "cp", f"{home}/", f"s3://data/{name}/")
        inputs = ["-i", f"s3://data/{name}/shared/", "-i", f"in=s3://data/{name}/own/{{{{n}}}}"]
        before = set(bench.sandbox.state_directory.glob("jobs/*/shim-plan-*"))
        took = cost(*bench.run_words(name, rows, "--detach", *NEVER_MATCH, *inputs), "--", "true")
        size = sum(
            path.stat().st_size for path in set(bench.sandbox.state_directory.glob("jobs/*/shim-plan-*")) - before
        )
        drain()
        return size, took.cpu_seconds

    (few_bytes, few_cpu), (size, cpu) = plans(100), plans(1000)
    yield (
        "Plans of 1,000 rows that share 2,000 files",
        f"{size / 1e6:.1f} MB, {cpu:.1f} s of CPU",
        f"{few_bytes / 1e6:.2f} MB and {few_cpu:.1f} s for 100",
        f"{size / few_bytes:.1f} times the bytes, {cpu / few_cpu:.1f} times the CPU",
    )


def rerunning(bench: Bench) -> Iterator[Row]:
    def run_again(count: int) -> tuple[Cost, Cost]:
        (reference := bench.directory() / "reference").write_text("x")
        output("s5cmd", "cp", reference, "s3://data/reference")
        task = ["-i", "s3://data/reference", "-o", "out", "--", "cp", "reference", "out"]
        words = bench.run_words(name := new_name(), count)
        output(*words, "--detach", "--submit-key", "requirements=ProcId == 0", *task)
        output(*SHIM, "wait", f"{name}/t0")
        drain()
        _finish_like_the_first(bench, name)
        again = cost(*words, *task)
        assert f"Already done: t0, t1, t2, t3, t4 and {count - 5} more" in again.said, again.said
        loop = cost(sys.executable, "-Pc", FINISHED_LOOP, name, bench.image, count)
        assert loop.said.count("Already done") == count, loop.said[-2000:]
        return again, loop

    small, large = map(run_again, SIZES)
    yield _row("The same command over 10,000 finished tasks", small[0], large[0])
    yield _row("`Executor.submit` of each of them", small[1], large[1], shows_progress=False)


def _finish_like_the_first(bench: Bench, name: str) -> None:
    """Copy all that the first task stored to each of the others, since running them would take hours."""
    run, first, copies = f"{os.environ['SHIM_ROOT']}/{name}/", bench.directory(), bench.directory()
    output("s5cmd", "cp", f"{run}*", f"{first}/")
    [note], [submission] = first.glob(".shim/note.*"), first.glob(".shim/submission.*")
    [batch] = json.loads(gzip.decompress(submission.read_bytes()))["batches"]
    stored = {path.relative_to(first / "t0"): path.read_text() for path in first.glob("t0/**/*") if path.is_file()}
    for index, task in enumerate((entry["name"] for entry in batch["entries"][1:]), 1):
        files = {copies / task / path: text.replace("/t0/", f"/{task}/") for path, text in stored.items()}
        files[copies / ".shim" / note.name.replace(".0.", f".{index}.", 1)] = note.read_text()
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    output("s5cmd", "cp", f"{copies}/", run)
    shutil.rmtree(copies)
