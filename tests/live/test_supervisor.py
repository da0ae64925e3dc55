"""Runs that are left to a job of the schedd, on a pool of their own, since its schedd is killed."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from shim import sandbox as sandboxes
from shim.sandbox import Options, engine, host
from tests.live.conftest import REPOSITORY, select
from tests.support.condor import bootstrap_of, condor, first_schedd, parsed
from tests.support.needs import needed
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("supervisor")
PIPELINE = """
steps:
  make:
    script: sleep 2; echo {{n}} >out
  sum:
    gather: true
    inputs: step://make/out
    env: {API_TOKEN: kept-out-of-the-ad}
    script: cat make/*/out >all; echo ${#API_TOKEN} >>all
"""


@pytest.fixture(scope="module")
def _own(sandbox_home):
    with needed("a private sandbox"):
        started = sandboxes.up(sandbox_home / "supervised", Options(htcondor="25", docker=engine.can_start_own()))
    yield started
    sandboxes.down(started.directory)
    shutil.rmtree(started.directory, ignore_errors=True)


@pytest.fixture(scope="module")
def _reachable_python(_own):
    """Root's pool runs as another account, which cannot use a Python or a checkout in root's home. It gets a copy."""
    trial = [*host.as_pool_account(), "env", sys.executable, "-Pc", "import shim"]
    if not subprocess.run(trial, capture_output=True).returncode:
        return sys.executable, {}
    home, real = _own.directory / "python", Path(sys.executable).resolve()
    home.mkdir()
    sources = {"base": sys.base_prefix, "packages": sysconfig.get_path("purelib"), "shim": REPOSITORY / "shim"}
    for name, source in (sources | {"conf": REPOSITORY / "conf"}).items():
        subprocess.run(["sh", "-c", 'cp -al "$0/." "$1" 2>/dev/null || cp -an "$0/." "$1"', source, home / name])
    variables = {"LD_LIBRARY_PATH": f"{home}/base/lib", "PYTHONPATH": f"{home}:{home}/packages"}
    host.write_wrapper(home / "python", home / "base" / real.relative_to(sys.base_prefix), **variables)
    return str(home / "python"), variables


@pytest.fixture(autouse=True)
def pool(_own, _reachable_python, sandbox_environment, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", _reachable_python[0])
    for name, value in _reachable_python[1].items():
        monkeypatch.setenv(name, value)
    (tmp_path / "p.yaml").write_text(PIPELINE)
    (_own.directory / "pool/log/mail").unlink(missing_ok=True)
    return select(_own, monkeypatch)


def secrets_on_disk(pool):
    files = (path for path in pool.state_directory.rglob("*") if path.is_file() and "s5cmd" not in path.name)
    return [path for path in files if pool.store.secret_key.encode() in path.read_bytes()]


def test_a_detached_pipeline_outlives_the_schedd_sends_one_mail_and_leaves_no_keys(pool, run, store):
    done = run("p.yaml", "--grid", "n=1,2", "--image", pool.image, "--notify", "me@example.org")
    assert "you can log out" in done.stderr, done.stderr
    ads = condor("q", *run.constraint, "-long")
    assert ("JobUniverse = 12" in ads, pool.store.secret_key in ads, "kept-out" in ads) == (True, False, False)
    assert secrets_on_disk(pool)
    first_schedd(pool).kill()
    eventually(lambda: store.get(f"runs/{run.name}/sum/.exitcode"), 200)
    assert store.get(f"runs/{run.name}/sum/all") == b"1\n2\n18\n"
    run.until_gone()
    assert secrets_on_disk(pool) == []
    mail = mail_about(run, pool)
    assert mail.count("me@example.org") == 1, mail
    assert re.search(rf"^{run.name} ended after \w+: \d done\.$", mail, re.M), mail
    assert f"Next: `shim fetch {run.name}`" in mail


def with_a_bug_in(function, pool, monkeypatch):
    """Supervisors then start through a Python in which that function raises."""
    module, _, name = function.partition(":")
    program = f"import runpy, {module} as m; m.{name} = lambda *_: 1 / 0; runpy.run_module('shim.supervisor')"
    (python := pool.directory / f"python-{name}").write_text(
        f'#!/bin/sh\n[ "$3" != shim.supervisor ] || set -- -Pc "{program}" "$4"\nexec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))


def mail_about(run, pool):
    kept = pool.directory / "pool/log/mail"
    return eventually(lambda: kept.exists() and run.name in (text := kept.read_text()) and text, 30)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("shim.launcher:Launcher.turn", "{} has not ended, and its supervisor has given up"),
        ("shim.reports.oversized:oversized", 'JobBatchName = "{}"'),  # HTCondor's own, since the run did end
    ],
)
def test_a_bug_in_the_supervisor_still_brings_a_true_mail(function, expected, pool, run, monkeypatch):
    with_a_bug_in(function, pool, monkeypatch)
    run("--notify", "me@example.org", "--image", pool.image, "--", "true")
    assert expected.format(run.name) in mail_about(run, pool)
    run.until_gone()
    assert secrets_on_disk(pool) == []


def test_a_detached_run_sizes_itself(pool, run):
    run.detach("--grid", "n=1,2,3,4,5,6", "--image", pool.image, "--memory", "auto", "--", "echo", "{{n}}")
    run.until_gone()
    assert sorted(ad["MemoryProvisioned"] for ad in run.ads("history") if ad["JobUniverse"] == 5) == [128] + [2048] * 5


@pytest.mark.parametrize("how", ["shim cancel", "condor_rm"])
def test_a_supervisor_that_is_stopped_leaves_no_keys(how, pool, run):
    run("--supervise", "--image", pool.image, "--submit-key", "requirements=false", "--", "true")
    assert len(list(pool.state_directory.glob("supervisors/*/*.json"))) == 1
    if how == "condor_rm":
        condor("rm", "-constraint", "JobUniverse == 12")
        eventually(lambda: not list(pool.state_directory.glob("supervisors/*/*.json")), 30)
    run.ask("cancel")
    run.until_gone()
    assert secrets_on_disk(pool) == []


def test_a_pipeline_is_left_to_a_process_on_the_local_backend(pool, run, store):
    run.detach("p.yaml", "--grid", "n=1", "--image", pool.image, "--backend", "local")
    assert eventually(lambda: store.get(f"runs/{run.name}/sum/all")) == b"1\n18\n"
    eventually(lambda: not list(pool.state_directory.glob("supervisors/*/*.json")))
    assert {status["state"] for status in parsed(run.ask("status", "--json"))} == {"succeeded"}


def test_a_supervised_nextflow_resumes_after_it_is_killed_and_is_stopped_by_cancel(pool, run, cli, monkeypatch):
    (home := pool.state_directory / run.name).mkdir()
    home.chmod(0o777)
    script = (
        '[ "$1" != -v ] || exec echo nextflow version 25.10.0\necho "$*" >>starts; trap "echo >stopped; exit" TERM\n'
    )
    (home / "nextflow").write_text(f"#!/bin/sh\n{script}while sleep 0.2; do :; done\n")
    (home / "nextflow").chmod(0o755)
    monkeypatch.chdir(home)
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(home / name))  # the pool's account cannot enter pytest's directories
    done = cli("nextflow", "--supervise", "--name", run.name, "run", "x", env={"PATH": f"{home}:{os.environ['PATH']}"})
    assert done.stdout == f"{run.name}\n", done.stderr
    [log] = (path for path in pool.state_directory.glob("supervisors/*/log") if str(path) in done.stderr)
    eventually(lambda: (home / "starts").exists() or log.read_text())
    assert (home / "starts").exists(), log.read_text()
    condor("vacate_job", "-fast", *run.constraint)
    eventually(lambda: (home / "starts").read_text().endswith("run x -resume\n"))
    (home / "stopped").unlink(missing_ok=True)
    assert run.ask("cancel").returncode == 0
    eventually((home / "stopped").exists, 30)
    run.until_gone()
    assert secrets_on_disk(pool) == []


def test_a_lost_task_whose_input_is_gone_fails_and_its_supervisor_ends(pool, run, store):
    run("--supervise", "--image", pool.image, "-i", store.put("in", "x"), "--", "sleep", "600")
    token = eventually(lambda: store.get(f"runs/{run.name}/task/.command.begin")).decode().split("-")[0]
    store.delete("in")
    bootstrap_of(token).kill()
    run.until_gone()
    status = run.status()
    assert (status["state"], status["cause"]) == ("failed", "input")
    assert secrets_on_disk(pool) == []


@pytest.fixture
def room_for_two_jobs(pool):
    config = pool.directory / "pool/condor_config"
    before = config.read_text()
    config.write_text(f"{before}\nMAX_JOBS_PER_OWNER = 2\n")
    first_schedd(pool).send_signal(signal.SIGHUP)
    yield
    config.write_text(before)
    first_schedd(pool).send_signal(signal.SIGHUP)


def test_children_wait_while_their_owner_has_too_many_jobs(room_for_two_jobs, pool, run, tmp_path):
    steps = "steps:\n  a:\n    script: touch f\n  b:\n    inputs: step://a/f\n    script: echo {{n}}\n"
    (tmp_path / "p.yaml").write_text(steps)
    done = run("p.yaml", "--grid", "n=1,2,3", "--image", pool.image)
    assert done.returncode == 0, done.stderr
    assert "Waiting for room" in done.stderr


@pytest.mark.parametrize("harm", ["hold", "rm"])
def test_a_supervisor_that_is_stopped_leaves_no_keys_and_status_names_a_hold(harm, run, store, sandbox):
    words = (
        "--image",
        sandbox.sif_image,
        "--submit-key",
        "requirements=false",
        "--submit-anyway",
        "--supervise",
        "--",
        "true",
    )
    home = Path(re.search(r"Its log is (\S+)/log\.", run(*words).stderr)[1])
    [supervisor] = [ad for ad in run.ads() if ad["JobUniverse"] == 12]
    assert list(home.glob("*.json"))
    condor(harm, "-reason", "for the test", str(supervisor["ClusterId"]))
    eventually(lambda: not list(home.glob("*.json")), 30)
    assert bool(re.search("supervisor is held.*for the test", run.ask("status").stdout)) == (harm == "hold")
    run.ask("cancel")
