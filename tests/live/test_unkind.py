"""A pool with a broken worker, a site's limits and a short history."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from shim import sandbox as sandboxes
from shim.sandbox import Options, engine
from tests.live.conftest import select
from tests.support.condor import condor, first_schedd, parsed, startd
from tests.support.needs import needed, unavailable
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("unkind")
BROKEN = "broken.sandbox"
WORKING = ("--submit-key", f'requirements=TARGET.Machine != "{BROKEN}"')


@pytest.fixture(scope="module")
def _unkind(sandbox_home):
    with needed("an unkind sandbox"):
        options = Options(htcondor="25", docker=engine.can_start_own(), unkind=True, cpus=2)
        started = sandboxes.up(sandbox_home / "unkind", options)
    yield started
    sandboxes.down(started.directory)
    shutil.rmtree(started.directory, ignore_errors=True)


@pytest.fixture(autouse=True)
def unkind(_unkind, sandbox_environment, monkeypatch):
    return select(_unkind, monkeypatch)


@pytest.fixture
def image(unkind, runtime):
    return (unkind.docker_image if runtime == "docker" else unkind.sif_image) or unavailable("it has no Docker engine")


@pytest.mark.long
def test_a_site_that_holds_jobs_over_their_request_fails_no_task_of_auto(run, unkind):
    """The first two rows are not among the first five to go. Only the site sees what they use."""
    script = """case {{n}} in
        a) dd if=/dev/zero bs=400M count=1 | sleep 15 || : ;;
        b) dd if=/dev/zero of=sparse bs=1M seek=3000 count=0; sleep 15; rm sparse ;;
    esac"""
    grid = ("--grid", "n=a,c,d,b,e,f,g", "--memory", "auto", "--disk", "auto", *WORKING)
    done = run(*grid, "--image", unkind.sif_image, "--script", script, env={"SHIM_RESOURCE_RETRIES": 0})
    assert done.returncode == 0, done.stderr
    run.until_gone()
    ads = [ad for path in unkind.directory.glob("pool/every-job/*") if run.name in (ad := path.read_text())]
    holds = sorted(re.findall(r'^LastHoldReason = ".*(memory|disk)', "\n".join(ads), re.M))
    assert holds == ["disk", "memory"]


@pytest.mark.long
def test_a_broken_worker_fails_no_task(run, unkind, image, tmp_path):
    broken_first = f'requirements=ProcId > 0 || TARGET.Machine == "{BROKEN}" || MachineAttrMachine0 isnt undefined'
    (tmp_path / "t.csv").write_text("name\n" + "".join(f"t{number}\n" for number in range(6)))
    done = run("--json", "--each", "t.csv", "--image", image, "--submit-key", broken_first, "--", "true")
    assert [status["state"] for status in parsed(done)] == ["succeeded"] * 6, done.stderr
    run.until_gone()
    ads = [ad for path in unkind.directory.glob("pool/every-job/*") if run.name in (ad := path.read_text())]
    assert any(f'MachineAttrMachine1 = "{BROKEN}"' in ad for ad in ads), "no job met the broken worker"
    assert f"could not start on {BROKEN}" in run.ask("stats").stdout


@pytest.mark.long
def test_a_job_that_only_the_broken_worker_fits_says_so_and_then_fails(run, unkind, tmp_path):
    (tmp_path / "t.csv").write_text("name\na\nb\n")
    task = [
        "--each",
        "t.csv",
        "--image",
        unkind.sif_image,
        "--submit-key",
        f'requirements=TARGET.Machine == "{BROKEN}"',
    ]
    run.detach(*task, "--", "true")
    said = eventually(lambda: "2 of these jobs" in (why := run.ask("why").stdout) and why)
    assert (f"Could not start on {BROKEN}" in said, "started once" in said) == (True, True)
    run.ask("cancel")
    impatient = {"SHIM_AVOID_WORKER_FOR": "1s", "SHIM_WORKER_RETRIES": 1}
    done = run(*task, "--json", "--", "true", env=impatient)
    assert ({status["cause"] for status in parsed(done)}, "Stopped the other" in done.stderr) == ({"image"}, False)


def test_a_sites_time_limit_is_a_timeout_once_even_when_the_history_has_forgotten(run, unkind, store):
    run.detach("--image", unkind.sif_image, *WORKING, "--submit-key", "+SandboxSeconds=3", "--", "sleep", "600")
    run.until_gone()
    [ad] = run.ads("history")
    assert (run.status()["cause"], ad["NumHolds"], ad["ProjectName"]) == ("timeout", 1, "sandbox")
    for history in unkind.directory.glob("pool/spool/history*"):
        history.write_text("")
    assert (run.status()["cause"], "72 hrs" in run.status()["reason"]) == ("timeout", True)


@pytest.mark.long
def test_a_sites_hold_for_memory_is_retried_with_more(run, unkind):
    hungry = 'awk \'BEGIN { s = "x"; for (i = 0; i < 27; i++) s = s s; system("sleep 20") }\''
    status = run.result("--image", unkind.sif_image, *WORKING, "--memory", "128M", "--", "sh", "-c", hungry)
    [ad] = run.ads("history")
    assert (status["state"], ad["LastHoldReasonCode"], ad["MemoryProvisioned"] > 128) == ("succeeded", 26, True)


def test_a_sites_rule_refuses_in_its_own_words(run, unkind, store):
    done = run("--image", unkind.sif_image, "--submit-key", "priority=101", "--", "true")
    assert (done.returncode, "no priority above 100" in done.stderr, store.keys()) == (125, True, [])


def test_a_slow_schedd_is_waited_for(run, unkind):
    schedd = first_schedd(unkind)
    schedd.send_signal(signal.SIGSTOP)
    (alarm := threading.Timer(12, os.kill, [schedd.pid, signal.SIGCONT])).start()
    try:
        done = run("--detach", "--image", unkind.sif_image, "--", "true")
    finally:
        alarm.join()
    assert (done.returncode, "slow to answer" in done.stderr) == (0, True), done.stderr


def test_why_names_the_jobs_that_starve_one_and_its_cure_works(run, unkind, cli, tmp_path):
    (tmp_path / "t.csv").write_text("name\n" + "".join(f"t{number}\n" for number in range(25)))
    ahead = ["--name", f"{run.name}-ahead", "--each", "t.csv", "--submit-key", "requirements=TARGET.Nothing"]
    cli("run", "--detach", *ahead, "--image", unkind.sif_image, "--", "true")
    try:
        run.detach("--image", unkind.sif_image, *WORKING, "--", "true")
        said = eventually(lambda: "ahead of it" in (why := run.ask("why").stdout) and why, 30)
        assert f"25 of {run.name}-ahead" in said
        condor("prio", *re.search("`condor_prio (.*?)`", said)[1].split())
        assert run.ask("wait").returncode == 0
    finally:
        cli("cancel", f"{run.name}-ahead")


def test_a_killed_worker_is_called_disconnected(run, unkind, store):
    run.detach("--image", unkind.sif_image, "--submit-key", 'requirements=Machine == "e2.sandbox"', "--", "sleep", "60")
    eventually(lambda: store.get(f"runs/{run.name}/task/.command.begin"))
    master = (worker := startd(unkind, 2)).parent()
    master.suspend()  # or it would soon start the worker again
    try:
        for process in [worker, *worker.children()]:
            process.kill()
        assert "HTCondor waits until" in eventually(
            lambda: "Disconnected" in (why := run.ask("why").stdout) and why, 60
        )
    finally:
        master.resume()


def test_a_laptop_with_a_token_and_no_file_in_common(run, unkind, store, tmp_path):
    """The pool's account cannot enter the laptop's directory, and the laptop reads none of the pool's settings."""
    (laptop := tmp_path / "laptop").mkdir(mode=0o700)
    shutil.copytree(unkind.condor_config.with_name("tokens"), laptop / "tokens")
    settings = {"COLLECTOR_HOST": unkind.collector, "SEC_TOKEN_DIRECTORY": laptop / "tokens"}
    settings |= {"NETWORK_HOSTNAME": "laptop.invalid", "NETWORK_INTERFACE": "127.0.0.1", "ENABLE_IPV6": "false"}
    (laptop / "config").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
    (laptop / "in").write_text("from the laptop")
    shutil.copy(unkind.sif_image, laptop / "image.sif")
    env = os.environ | {"CONDOR_CONFIG": str(laptop / "config"), "SHIM_STATE_DIR": str(laptop / "state")}

    def shim(*words):
        return subprocess.run(
            [sys.executable, "-Pm", "shim", *words], cwd=laptop, env=env, capture_output=True, text=True
        )

    task = ["--image", "image.sif", "-i", "in", "--submit-key", "+Go=false", "--submit-key", "requirements=MY.Go"]
    submitted = shim("run", "--name", run.name, "--detach", "--schedd", "first", *task, "--", "cp", "in", "out")
    assert submitted.returncode == 0, submitted.stderr
    assert "meets its requirements" in eventually(lambda: "meets" in (why := shim("why", run.name).stdout) and why, 30)
    shutil.rmtree(laptop / "state")
    (laptop / "image.sif").unlink()
    condor("qedit", *run.constraint, "Go", "true")
    assert shim("wait", run.name).returncode == 0
    assert store.get(f"runs/{run.name}/task/out") == b"from the laptop"
    run.until_gone()
    eventually(lambda: not list(unkind.directory.glob("pool/spool/**/shim-keys")), 30)
