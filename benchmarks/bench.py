"""A sandbox of the measurement's own, and the commands that are timed on it."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from shim import sandbox as sandboxes
from shim.sandbox import Options, Sandbox, host

SHIM = (sys.executable, "-P", "-m", "shim")


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    cpu_seconds: float
    said: str


class Places(NamedTuple):
    """Where a run leaves files."""

    state: Path
    workers: list[Path]
    every_job: Path
    others: list[Path]


@dataclass(frozen=True)
class Bench:
    sandbox: Sandbox
    other: Path | None = None  # the source of another commit, to measure beside this one
    rounds: int | None = None

    @property
    def image(self) -> str:
        assert self.sandbox.image
        return self.sandbox.image

    @property
    def places(self) -> "Places":
        home, pool = self.sandbox.directory, self.sandbox.directory / "pool"
        others = [pool / "spool", pool / "log", home / "objects/shim"]
        return Places(self.sandbox.state_directory, list(pool.glob("execute*")), pool / "every-job", others)

    @property
    def secret_key(self) -> str:
        return self.sandbox.store.secret_key

    def directory(self) -> Path:
        """A new one, which the pool's account can use."""
        home = self.sandbox.state_directory
        (made := home / f"bench-{secrets.token_hex(3)}").mkdir()
        shutil.chown(made, home.stat().st_uid)
        return made

    def table(self, rows: int) -> Path:
        (table := self.directory() / "rows.csv").write_text("n\n" + "".join(f"t{n}\n" for n in range(rows)))
        return table

    def run_words(self, name: str, rows: int, *flags: object) -> list[object]:
        return [*SHIM, "run", "--name", name, "--each", self.table(rows), "--image", self.image, *flags]


def new_name() -> str:
    return f"bench-{secrets.token_hex(3)}"


def output(*words: object, **variables: object) -> str:
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, words)), env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def cost(*words: object, **variables: str) -> Cost:
    began = time.monotonic()
    with subprocess.Popen(
        list(map(str, words)), env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{said[-2000:]}")
    return Cost(time.monotonic() - began, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime, said)


@contextmanager
def using(source: Path) -> Iterator[None]:
    """Meanwhile, the `shim` command is the one of that source tree."""
    with patch.dict(os.environ, PYTHONPATH=str(source)):
        yield


def export(commit: str, into: Path) -> Path:
    output("git", "archive", f"--output={into / 'source.tar'}", commit)
    output("tar", "-xf", into / "source.tar", "-C", into)
    return into


@contextmanager
def own_sandbox(cpus: int, memory_mib: int | None = None, **features: bool) -> Iterator[Bench]:
    directory = host.state_directory() / new_name()
    try:
        sandbox = sandboxes.up(
            directory, Options(htcondor="25", volumes=True, cpus=cpus, memory_mib=memory_mib or 2048 * cpus, **features)
        )
        for name in sandbox.unset:
            os.environ.pop(name, None)
        os.environ.update(sandbox.env)
        yield Bench(sandbox)
    finally:
        sandboxes.down(directory)
        shutil.rmtree(directory, ignore_errors=True)
