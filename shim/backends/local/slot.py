"""The directory of one execution, filled as HTCondor's starter would fill it."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from shim.backends.local.queue import Order
from shim.job.directory import BOOTSTRAP
from shim.task.names import TEMPORARY

IN_CONTAINER = "/shim-scratch"
_MACHINE_AD = ".machine.ad"
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "JULIA_NUM_THREADS", "GOMAXPROCS")


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class Slot:
    order: Order
    job: int
    memory_mib: int
    path: Path

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def command(self) -> list[str]:
        return ["/bin/sh", f"./{BOOTSTRAP}", self.order.jobs.plan(self.job), str(self.job)]

    def environment(self, scratch: str | Path) -> dict[str, str]:
        """`scratch` is where the job sees that directory. The task's own variables are in the plan."""
        threads = dict.fromkeys(_THREAD_LIMITS, str(self.order.jobs.needs.cpus))
        return {"_CONDOR_SCRATCH_DIR": str(scratch), "_CONDOR_MACHINE_AD": f"{scratch}/{_MACHINE_AD}", **threads}

    @property
    def binds(self) -> list[Bind]:
        return [Bind(self.scratch, IN_CONTAINER), *self._private_binds, *self._machine_binds]

    @property
    def _private_binds(self) -> list[Bind]:
        targets = [*TEMPORARY, *self.order.jobs.needs.scratch_to_mount]
        return [Bind(self.path / f"mount-{number}", target) for number, target in enumerate(targets)]

    @property
    def _machine_binds(self) -> list[Bind]:
        needs, cache = self.order.jobs.needs, self.order.worker_cache
        binds = [
            *([Bind(Path(cache), cache)] if cache and Path(cache).is_dir() else []),
            *(Bind(Path(path), path) for path in needs.site_mounts),
            *(Bind(Path(mount.source), mount.target, mount.read_only) for mount in needs.worker_mounts),
        ]
        return list({bind.target: bind for bind in binds}.values())

    def fill(self) -> None:
        jobs = self.order.jobs
        self.scratch.mkdir()
        sources = [jobs.directory / name for name in (BOOTSTRAP, jobs.plan(self.job), *jobs.shipped(self.job))]
        for source in (*sources, *([Path(jobs.s5cmd)] if jobs.s5cmd else [])):
            shutil.copy(source, self.scratch / source.name)
        (self.scratch / _MACHINE_AD).write_text(f'Machine = "{socket.gethostname()}"\nMemory = {self.memory_mib}\n')
        for private in self._private_binds:
            private.source.mkdir()
            self._make_mount_points(private)
        self.order.account.take(self.path)

    def _make_mount_points(self, outer: Bind) -> None:
        """Docker would make them as root, and then they could not be deleted."""
        for inner in self._machine_binds:
            if (target := PurePosixPath(inner.target)).is_relative_to(outer.target):
                point = outer.source / target.relative_to(outer.target)
                point.parent.mkdir(parents=True, exist_ok=True)
                (point.mkdir if inner.source.is_dir() else point.touch)(exist_ok=True)


@contextmanager
def fresh_slot(order: Order, job: int, memory_mib: int, within: Path) -> Iterator[Slot]:
    with TemporaryDirectory(prefix=f"job-{job}-", dir=within, ignore_cleanup_errors=True) as path:
        slot = Slot(order, job, memory_mib, Path(path))
        slot.fill()
        yield slot
