"""What `memory: auto` gains, on a pool where memory decides how many jobs run."""

import os
import random
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.bench import SHIM, Bench, cost, new_name, own_sandbox
from benchmarks.scheduling import Row, drain

TASKS, LARGE = 200, 5
CORES, MEMORY_MIB = 32, 4096
# dd holds its buffer until the reader has gone.
_SCRIPT = "(dd if=/dev/zero bs={{mb}}M count=1 2>/dev/null || true) | sleep 3"


def sizing(_: Bench) -> Iterator[Row]:
    with patch.dict(os.environ), own_sandbox(CORES, MEMORY_MIB) as bench:
        rng = random.Random(1)
        large = set(rng.sample(range(TASKS), LARGE))
        sizes = [1024 if number in large else rng.randint(90, 110) for number in range(TASKS)]
        rows = "".join(f"t{number},{mb},{mb + 16}M\n" for number, mb in enumerate(sizes))
        (table := bench.directory() / "rows.csv").write_text(f"name,mb,perfect\n{rows}")

        def seconds(memory: str) -> float:
            """The command fails if any task does."""
            flags = ["--name", new_name(), "--each", table, "--image", bench.image, "--memory", memory]
            taken = cost(*SHIM, "run", *flags, "--script", _SCRIPT).seconds
            drain()
            return taken

        cost(*bench.run_words(new_name(), 1), "--", "true")  # the first job pulls the image
        auto, guess, perfect = map(seconds, ("auto", "2G", "{{perfect}}"))
    work = f"{TASKS} tasks with `memory: auto`"
    yield f"{work}, beside a guess of 2G", f"{auto:.0f} s", f"{guess:.0f} s", f"{guess / auto:.2f} times as fast"
    yield (
        f"{work}, beside perfect requests",
        f"{auto:.0f} s",
        f"{perfect:.0f} s",
        f"{auto / perfect:.2f} times the time",
    )
