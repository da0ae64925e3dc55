"""The cost of moving data."""

import json
import os
import shutil
from collections.abc import Iterator
from statistics import median

from benchmarks.bench import SHIM, Bench, cost, new_name, output
from benchmarks.scheduling import Row
from shim import conda
from tests.support.proxy import Proxy

MIB = 2**20
ROUNDS = 3
# Prints the seconds of each direction. It runs in the same image, on the same worker, as the shim's own staging.
S5CMD_ALONE = """
    now() { cut -d ' ' -f 1 /proc/uptime; }
    a=$(now); "$SHIM_S5CMD" cp "$1*" d/ >/dev/null; b=$(now); "$SHIM_S5CMD" cp d/ "$2" >/dev/null; c=$(now)
    rm -r d; echo $a $b $c
"""


def staging(bench: Bench) -> Iterator[Row]:
    local, source, sink = bench.directory(), f"s3://data/{new_name()}/", f"s3://data/{new_name()}/"
    for number in range(2000):
        (local / f"small-{number}").write_bytes(os.urandom(4096))
    (local / "large").write_bytes(os.urandom(MIB) * 1024)
    output("s5cmd", "cp", f"{local}/", source)
    shutil.rmtree(local)
    task = [*SHIM, "run", "--image", bench.image, "--memory", "4G", "--disk", "8G"]

    def with_shim() -> tuple[float, float]:
        status = json.loads(output(*task, "--json", "-i", f"d={source}", "-o", f"d={sink}", "--", "true"))
        record = json.loads(output("s5cmd", "cat", f"{status['workdir']}.shim/*/record.json"))
        return record["fetch_ms"] / 1000, record["upload_ms"] / 1000

    def with_s5cmd() -> tuple[float, float]:
        said = output(*task, "--export-credentials", "--", "sh", "-ec", S5CMD_ALONE, "sh", source, sink)
        began, fetched, uploaded = map(float, said.split())
        return fetched - began, uploaded - fetched

    def with_aws() -> tuple[float, float]:
        copy = [conda.program("aws"), "s3", "cp", "--recursive", "--only-show-errors"]
        seconds = cost(*copy, source, local).seconds, cost(*copy, local, sink).seconds
        shutil.rmtree(local)
        return seconds

    def afresh(times: tuple[float, float]) -> tuple[float, float]:
        output("s5cmd", "rm", f"{sink}*")
        os.sync()
        return times

    rounds = [(afresh(with_shim()), afresh(with_s5cmd())) for _ in range(ROUNDS)]
    aws = afresh(with_aws())
    works = {"Fetch 2,000 files of 4 KB and one of 1 GB": [0], "Upload the same": [1], "Both ways together": [0, 1]}
    for work, ways in works.items():
        ours, alone = (median(sum(each[who][way] for way in ways) for each in rounds) for who in (0, 1))
        baseline = f"{alone:.1f} s (AWS CLI: {sum(aws[way] for way in ways):.1f} s)"
        yield work, f"{ours:.1f} s", baseline, f"{ours / alone:.2f} times the time"


def caching(bench: Bench) -> Iterator[Row]:
    (reference := bench.directory() / "reference").write_bytes(os.urandom(200 * MIB))
    output("s5cmd", "cp", reference, source := f"s3://data/{new_name()}")
    with Proxy(bench.sandbox.store.endpoint) as proxy:
        words = bench.run_words(new_name(), 12, "-i", source, "--", "true")
        output(*words, AWS_ENDPOINT_URL=proxy.endpoint, SHIM_WORKER_CACHE=bench.sandbox.volumes["cache"])
    read = sum(request.sent for request in proxy.seen("GET", source.removeprefix("s3:/"))) / MIB
    yield "12 tasks sharing 200 MB, cache on", f"{read:.0f} MB read", "200 MB, one copy", f"{read / 200:.2f} copies"
