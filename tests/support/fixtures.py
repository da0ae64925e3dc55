"""Fixtures for tests that give each run a bucket of its own."""

import os
import shutil
import subprocess

import pytest

from shim import Executor, Task
from shim.job.directory import library
from shim.launcher import loop as polling, services
from shim.sandbox.images import static_busybox
from tests.support.bucket import Bucket
from tests.support.command import run_shim
from tests.support.condor import LiveRun
from tests.support.needs import needed, unavailable
from tests.support.pipeline import Pool
from tests.support.proxy import Proxy
from tests.support.scheduler import ScriptedScheduler
from tests.support.web import WebServer

every_shell = pytest.mark.parametrize("shell", ["dash", "busybox", "bash"], indirect=True)
# For a dear test in which the runtime matters little. `make chaos` has the other.
mainly_docker = pytest.mark.parametrize("runtime", ["docker", pytest.param("apptainer", marks=pytest.mark.long)])
mainly_apptainer = pytest.mark.parametrize("runtime", ["apptainer", pytest.param("docker", marks=pytest.mark.long)])


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `shim ARGS` in the test's directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *args, env=None: run_shim(args, env)


@pytest.fixture
def store(s3, bucket, monkeypatch):
    """A new bucket, whose `runs/` is the root."""
    monkeypatch.setenv("SHIM_ROOT", f"s3://{bucket}/runs")
    return Bucket(s3, bucket)


@pytest.fixture
def proxy(store, monkeypatch):
    """Stands between the store and both the launcher and the jobs. The `store` fixture goes around it."""
    with Proxy(os.environ["AWS_ENDPOINT_URL"]) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.endpoint)
        yield started


@pytest.fixture
def shell(request, tmp_path):
    """A path named sh. Parametrize it indirectly to choose the program; the default is dash."""
    name, link = getattr(request, "param", "dash"), tmp_path / "sh"
    with needed(name):
        program = static_busybox() if name == "busybox" else shutil.which(name)
    link.symlink_to(program or unavailable(f"{name} is not installed"))
    return str(link)


@pytest.fixture(scope="session")
def library_file(tmp_path_factory):
    """The bootstrap's functions, as a job is sent them."""
    (path := tmp_path_factory.mktemp("library") / "shim-library.sh").write_text(library())
    return path


@pytest.fixture
def scheduler(shell, tmp_path, monkeypatch):
    scripted = ScriptedScheduler(tmp_path, shell)
    monkeypatch.setattr(services, "open_backend", lambda settings: scripted)
    monkeypatch.setattr(polling, "_owing", set())
    monkeypatch.setattr(polling, "STORE_INTERVALS", (0, 0))
    monkeypatch.setattr(polling, "SCHEDULER_INTERVALS", (0, 0))
    monkeypatch.setenv("SHIM_STATE_DIR", str(tmp_path / "state"))
    yield scripted
    scripted.stop_all()


@pytest.fixture
def submit(store, scheduler):
    """Submits one task to the scripted scheduler, in the run `r` or another, and returns its job."""

    def submit(command, *, run="r", settings=None, **fields):
        return Executor(run, **(settings or {})).submit(Task(image="unused:1", command=command, **fields))

    return submit


@pytest.fixture
def execute(submit, scheduler):
    """Submits a task and runs its job once."""

    def execute(command, **fields):
        job = submit(command, **fields)
        scheduler.run()
        return job

    return execute


@pytest.fixture
def pool(scheduler, cli, store, tmp_path):
    return Pool(scheduler, cli, store, tmp_path)


@pytest.fixture
def run(store, cli):
    """A run on the real pool. Whatever the test leaves of it in the queue is removed."""
    live = LiveRun(cli)
    yield live
    subprocess.run(["condor_rm", *live.constraint], capture_output=True)


@pytest.fixture
def web():
    """A web server on loopback. Put its files in `web.files`, by path."""
    with WebServer() as started:
        yield started
