"""The cost of Python's ways in: a FunctionExecutor, and Snakemake."""

import re
import sys
from collections.abc import Iterator
from contextlib import chdir
from statistics import median

from benchmarks.bench import Bench, cost, new_name, output
from benchmarks.scheduling import Row, drain, in_turn, queued
from tests.support.python_image import python_image

CALLS = """
import shim, sys
settings = {"submit": {"requirements": "false"}}
if sys.argv[2] == "tasks":
    pool = shim.Executor(**settings)
    pool.map(shim.Task(image=sys.argv[1], command=["echo", n]) for n in range(1000))
else:
    pool = shim.FunctionExecutor(image=sys.argv[1], settings=settings)
    square = lambda n: n * n
    pool.map(square, range(1000)) if sys.argv[2] == "map" else [pool.submit(square, n) for n in range(1000)]
pool.shutdown(wait=False)
"""
RULES = """
rule all:
    input: expand("{n}.out", n=range(3))

rule make:
    output: "{n}.out"
    container: config["image"]
    shell: "echo {wildcards.n} >{output}"
"""


def function_calls(bench: Bench) -> Iterator[Row]:
    def queue(manner: str) -> float:
        seconds = cost(sys.executable, "-Pc", CALLS, bench.image, manner).seconds
        assert len(queued()) == 1000
        drain()
        return seconds

    ours, *others = in_turn(*(lambda manner=manner: queue(manner) for manner in ("submit", "map", "tasks")))
    for what, seconds in zip(("its `map`", "one `Executor.map` of commands"), others, strict=True):
        work = f"1,000 calls of `FunctionExecutor.submit`, beside {what}"
        yield work, f"{ours:.1f} s", f"{seconds:.1f} s", f"{ours / seconds:.2f} times the time"


def snakemake_rules(bench: Bench) -> Iterator[Row]:
    """Both routes use the one image, and three jobs run at once."""
    image = python_image(bench.sandbox)

    def slot_seconds(*flags: str) -> float:
        ((home := bench.directory()) / "Snakefile").write_text(RULES)
        words = ["-s", home / "Snakefile", "-d", home, "--executor", "shim", "-j", 3, "--container-image", image]
        words += ["--default-storage-provider", "s3", "--default-storage-prefix", f"s3://data/{new_name()}"]
        words += ["--default-resources", "disk_mb=1024", "--seconds-between-status-checks", 1, *flags]
        with chdir(home):
            said = cost(sys.executable, "-m", "snakemake", *words, "--config", f"image=docker://{image}").said
        drain()
        run = re.findall(r"shim status ([\w-]+)", said)[0]
        ours = f'JobBatchName == "{run}"'
        return median(map(float, output("condor_history", "-constraint", ours, "-af", "RemoteWallClockTime").split()))

    plain, nested = in_turn(lambda: slot_seconds("--sdm", "apptainer"), slot_seconds)
    work = "Slot time of a Snakemake rule in its own image, beside Snakemake in the job"
    yield work, f"{plain:.0f} s", f"{nested:.0f} s", f"{plain / nested:.2f} times the time"
