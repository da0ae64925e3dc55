"""The cost of packages and of images, in a job and in a submission."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import SHIM, Bench, cost, new_name, output
from benchmarks.scheduling import NEVER_MATCH, Row, drain, in_turn, queued
from shim.sandbox import host, images
from shim.software import conda, tools
from tests.support.waiting import eventually

LIST = ("--conda", "python=3.12,numpy,scikit-learn")
IMAGE_PACKAGES = ("bash", "coreutils", "findutils", "mawk", "python3-sklearn", "python3-matplotlib", "r-base-core")
LEAST_IMAGE_MB = 150
# A reaped child's time is added to its parent's. So that of the task's shell holds all before the command.
_CPU_SO_FAR = """pid=$PPID
until grep -q -e --task /proc/$pid/cmdline; do pid=$(awk '{ print $4 }' /proc/$pid/stat); done
awk '{ print ($14 + $15 + $16 + $17) / 100 }' /proc/$pid/stat"""


def environments(bench: Bench) -> Iterator[Row]:
    output(*SHIM, "run", "--name", name := new_name(), *LIST, "--", "python", "-c", "import sklearn")
    lock = json.loads(output(*SHIM, "show", name, "--json"))["lock"]
    home, micromamba = bench.directory(), shutil.which("micromamba") or _own_micromamba()
    (explicit := home / "lock.txt").write_text("\n".join(["@EXPLICIT", *(each["url"] for each in lock["conda"]), ""]))
    create = [micromamba, "create", "--yes", "--quiet", "--no-rc", "--file", explicit, "--prefix", home / "prefix"]
    output(*create, "--download-only", MAMBA_ROOT_PREFIX=home / "downloaded")

    def offline_install() -> float:
        for made in ("prefix", "root"):
            shutil.rmtree(home / made, ignore_errors=True)
        (home / "root/pkgs").mkdir(parents=True)
        for package in (
            each for each in (home / "downloaded/pkgs").rglob("*") if each.name.endswith((".conda", ".bz2"))
        ):
            (copy := home / "root" / package.relative_to(home / "downloaded")).parent.mkdir(parents=True, exist_ok=True)
            os.link(package, copy)
        seconds = cost(*create, "--offline", MAMBA_ROOT_PREFIX=str(home / "root")).cpu_seconds
        output(home / "prefix/bin/python", "-c", "import sklearn")
        return seconds

    ours, theirs = in_turn(lambda: float(output(*SHIM, "run", *LIST, "--script", _CPU_SO_FAR)), offline_install)
    assert ours > 0.1, "that was not the process that unpacks the environment"
    work = "A job's scikit-learn environment, fetched and ready, beside an offline micromamba install"
    yield work, f"{ours:.1f} s of CPU", f"{theirs:.1f} s", f"{ours / theirs:.2f} times the CPU"

    def submission(*software: str) -> float:
        seconds = cost(*SHIM, "run", "--detach", *software, *NEVER_MATCH, "--", "true").seconds
        drain()
        return seconds

    ours, plain = in_turn(lambda: submission(*LIST), lambda: submission("--image", bench.image), rounds=7)
    work = "A second submission with that list, beside one with an image"
    yield work, f"{ours:.2f} s", f"{plain:.2f} s", f"{ours / plain:.2f} times the time"


def _own_micromamba() -> Path:
    with tools.unless_cached(prefix := host.cache_directory() / "conda/micromamba") as is_missing:
        if is_missing:
            conda.install(conda.solve(["micromamba"], tools.ONLY_FORGE), prefix)
    return prefix / "bin/micromamba"


def conversion(bench: Bench) -> Iterator[Row]:
    """Jobs that pull cost so much that only as many are run as there are slots."""
    assert bench.sandbox.engine
    image = images.push(images.debian_image(IMAGE_PACKAGES)[0], "large:1", bench.sandbox.engine)
    [layer] = json.loads(output("crane", "manifest", image))["layers"]
    assert layer["size"] >= LEAST_IMAGE_MB * 10**6

    def pulls() -> int:
        lines = next(bench.sandbox.directory.rglob("registry.log")).read_text().splitlines()
        return sum(f'"GET /v2/large/blobs/{layer["digest"]}' in line for line in lines)

    def run(jobs: int, **variables: str) -> tuple[float, int]:
        before, words = pulls(), ["run", "--name", name := new_name(), "--each", bench.table(jobs), "--image", image]
        took = cost(*SHIM, *words, "--runtime", "apptainer", "--disk", "4G", "--", "true", **variables).seconds
        eventually(lambda: not queued())  # the slot that holds the image stays claimed for minutes
        slots = output(
            "condor_history", "-constraint", f'JobBatchName == "{name}"', "-af", "RemoteWallClockTime"
        ).split()
        print(f"{jobs} jobs took {took:.0f} s", file=sys.stderr)
        assert len(slots) == jobs
        return sum(map(float, slots)) / jobs, pulls() - before

    few = bench.sandbox.options.cpus
    (ours, our_pulls), (theirs, their_pulls) = run(20), run(few, SHIM_CONVERT_IMAGES="false")
    work = f"Slot time of 20 Apptainer jobs in an image of {layer['size'] // 10**6} MB, beside {few} that pull it"
    yield (
        work,
        f"{ours:.0f} s, {our_pulls} pull",
        f"{theirs:.0f} s, {their_pulls} pulls",
        f"{ours / theirs:.2f} times the time",
    )
