"""Requests of `auto`, and what a task is measured to use."""

import json
import re
import signal
import subprocess
import sys

import pytest

import shim
from shim.formats import SIZING, JobView, Phase
from shim.job.exits import Exit
from shim.launcher import loop, sizing
from shim.task import GIB, MIB
from tests.support.condor import parsed
from tests.support.fixtures import every_shell
from tests.support.waiting import eventually


def holding(megabytes):
    """For an instant, which no sample sees."""
    return f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 2>/dev/null"


def tasks(count, script="true", **fields):
    fields = {"image": "unused:1", "memory": "auto"} | fields
    return [shim.Task(name=f"t{n}", script=script, row={"n": n}, env={"N": str(n)}, **fields) for n in range(count)]


def attempts(name="r"):
    return [a for line in shim.Executor().open(name).stats("json").splitlines() for a in json.loads(line)["attempts"]]


def requests(scheduler):
    """Of each batch, its jobs and their first request."""
    return [(jobs.count, jobs.needs.memory_steps[0]) for jobs in scheduler.submitted]


def run_batch(scheduler):
    for job in range(scheduler.submitted[-1].count):
        scheduler.run(job)


@pytest.fixture
def in_a_slot(scheduler, tmp_path):
    """Runs the last batch's first job with so many MB, and leaves it in the queue."""

    def run(memory, disk=10_000):
        (ad := tmp_path / "machine.ad").write_text(f"Memory = {memory}\nDisk = {disk * 1024}\n")
        return scheduler.run(requeue=True, env={"_CONDOR_MACHINE_AD": str(ad)})

    return run


# Measuring


@every_shell
def test_the_peak_of_a_short_command_is_measured_and_a_signal_still_shows(execute):
    assert execute(f"{holding(60)}; kill -SEGV $$").wait().exit_code == 139
    assert 60 * MIB <= attempts()[0]["peak_memory_bytes"] < 70 * MIB


def test_cpu_seconds_count_work_and_not_waiting_even_at_a_time_limit(execute):
    execute("sleep 1", run="idle")
    execute("while :; do :; done", time="3s", run="busy")
    [idle], [busy] = attempts("idle"), attempts("busy")
    assert idle["cpu_seconds"] < 0.2 < busy["cpu_seconds"] <= busy["run_seconds"] <= busy["reserved_cpu_seconds"]
    assert 0 < busy["memory_byte_seconds"] < busy["reserved_memory_byte_seconds"]


def test_pages_that_forked_processes_share_count_once(execute):
    execute("held=$(head -c 30000000 /dev/zero | tr '\\0' x); for n in $(seq 20); do { sleep 2; :; } & done; wait")
    assert 30e6 <= attempts()[0]["peak_memory_bytes"] < 150e6


@pytest.mark.parametrize(("disk", "place"), [("auto", "$_CONDOR_SCRATCH_DIR"), ("20G", "$TMPDIR")])
def test_temporary_files_count_towards_the_disk(execute, disk, place):
    execute(f'head -c 90000000 /dev/zero >"{place}/t"; sleep 3; rm "{place}/t"', disk=disk)
    assert 90e6 <= attempts()[0]["disk_bytes"] < 95e6


# The first tasks, and the rest


def test_five_go_first_the_rest_ask_for_what_they_used_and_the_next_run_starts_from_that(store, scheduler, capsys):
    pool = shim.Executor("r")
    jobs = pool.map(tasks(12, holding(110)))
    assert requests(scheduler) == [(5, 2048)]
    assert [job.status().reason for job in jobs].count(SIZING) == 7
    for job in range(4):
        scheduler.run(job)
    pool.poll()
    assert len(scheduler.submitted) == 1
    scheduler.run(4)
    other = shim.Executor()
    other.open("r")
    other.poll()
    assert requests(scheduler)[1:] == [(7, 256)]
    assert re.search(
        r"used at most 11\d(\.\d)?M of memory in 5 tasks, so it now asks for 256M", capsys.readouterr().err
    )
    other.shutdown(wait=False)

    shim.Executor("next").map(tasks(30, holding(110)))
    assert requests(scheduler)[2:] == [(30, 256)]
    shim.Executor("unlike").map(tasks(30, "echo another program"))
    assert requests(scheduler)[3:] == [(5, 2048)]


def test_a_damaged_record_of_usage_is_measured_again(store, scheduler):
    with shim.Executor("r") as pool:
        pool.map(tasks(1))
        scheduler.run()
    [key] = store.keys("runs/.shim/usage/")
    store.put(f"runs/.shim/usage/{key}", '{"format": 1, "usages": [["x", -1]]}')
    shim.Executor("next").map(tasks(9))
    assert requests(scheduler)[1:] == [(5, 2048)]


def test_first_tasks_that_all_fail_or_take_long_hold_nothing_up(store, scheduler, monkeypatch):
    pool = shim.Executor("r")
    pool.map(tasks(30, "exit 1"))
    run_batch(scheduler)
    pool.poll()
    assert requests(scheduler) == [(5, 2048), (5, 2048)]
    now = sizing.time.time()
    monkeypatch.setattr(sizing, "time", type("Clock", (), {"time": lambda: now + 600}))
    pool.poll()
    assert len(scheduler.submitted) == 2, "more were queued behind jobs that have not started"
    scheduler.queue = dict.fromkeys(scheduler.queue, JobView(Phase.RUNNING))
    pool.poll()
    assert requests(scheduler)[2:] == [(10, 2048)]


def test_with_no_supervisor_a_detached_run_is_submitted_whole_and_looking_submits_nothing(store, scheduler, cli):
    shim.Executor("looked-at").map(tasks(8))
    assert SIZING in cli("why", "looked-at").stdout
    assert "3 waiting" in cli("status").stdout
    assert requests(scheduler) == [(5, 2048)]
    grid = ("--grid", "n=1,2,3,4,5,6,7,8", "--image", "unused:1", "--memory", "auto")
    assert cli("run", "--name", "r", *grid, "--detach", "--script", "echo {{n}}").returncode == 0
    assert requests(scheduler)[1:] == [(5, 2048), (3, 2048)]


def test_only_the_launcher_that_submitted_them_gives_up_on_their_size(store, scheduler):
    submitter = shim.Executor("r")
    submitter.map(tasks(8))
    with shim.Executor() as onlooker:
        onlooker.attach("r")[0].status()
    assert requests(scheduler) == [(5, 2048)]
    loop._release_at_exit()
    assert requests(scheduler) == [(5, 2048), (3, 2048)]


@pytest.mark.parametrize("ending", ["exit", "SIGHUP"])
def test_a_launcher_that_goes_away_leaves_every_task_queued(run, sif_image, ending):
    never = {"requirements": "false"}
    fields = {"image": sif_image, "command": ["true"], "memory": "auto", "submit": never}
    if ending == "exit":
        program = f"import shim; shim.Executor({run.name!r}).map([shim.Task(**{fields!r})] * 7)"
        subprocess.run([sys.executable, "-c", program], check=True)
    else:
        flags = ["--name", run.name, "--grid", "n=1,2,3,4,5,6,7", "--image", sif_image, "--memory", "auto"]
        words = [sys.executable, "-m", "shim", "run", *flags, "--submit-key", "requirements=false", "--", "true"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as launcher:
            next(line for line in launcher.stderr if " queued" in line)
            launcher.send_signal(signal.SIGHUP)
    assert len(run.ads()) == 7
    run.ask("cancel")


def test_a_retry_starts_above_the_most_that_it_had(store, scheduler, in_a_slot, cli):
    shim.Executor("r", max_memory="3G").map(tasks(1))
    scheduler.leave((scheduler.submitted[0].token, 0), JobView(Phase.ENDED, cause=shim.Cause.MEMORY, reason="No."))
    assert "max_memory" in cli("why", "r").stdout
    cli("retry", "r", "--detach", env={"SHIM_MAX_MEMORY": "64G"})
    assert requests(scheduler) == [(1, 2048), (1, 6144)]


def test_cancel_ends_those_that_wait_for_their_size(store, scheduler, cli):
    shim.Executor("r").map(tasks(8))
    assert {status["state"] for status in parsed(cli("cancel", "r", "--json"))} == {"cancelled"}
    assert (len(scheduler.submitted), scheduler.queue) == (1, {})


# Outgrowing

JAVA = f"{holding(450)}; echo java.lang.OutOfMemoryError: Java heap space >&2; exit 1"


@every_shell
def test_a_program_that_sizes_its_heap_by_the_slot_gets_more_and_uses_no_retry(submit, in_a_slot):
    job = submit(JAVA, memory="auto", retries=1)
    assert in_a_slot(2048) == Exit.MORE_MEMORY
    assert job.status().reason == "Exited 1, maybe for want of memory. Trying again with more."
    assert in_a_slot(4096) == Exit.RERUN, "its heap has not grown with the slot, so more cannot help"
    assert in_a_slot(4096) == 0
    assert (job.wait().cause, job.status().exit_code) == ("command", 1)
    assert [each["outcome"] for each in attempts()] == ["outgrew", "failed", "failed"]


@pytest.mark.parametrize(
    ("script", "fields", "settings", "code"),
    [
        (JAVA, {"memory": "2G"}, {}, 0),
        (JAVA, {"memory": "auto"}, {"max_memory": "2G"}, 0),
        (f"{holding(450)}; exit 1", {"memory": "auto"}, {}, 0),
        ("echo sort: No space left on device >&2; exit 2", {"disk": "auto"}, {}, 0),
        ("echo sort: No space left on device >&2; exit 2", {"memory": "auto"}, {}, 0),
    ],
)
def test_a_failure_stands_unless_more_of_an_auto_request_may_help(submit, in_a_slot, script, fields, settings, code):
    submit(script, settings=settings, **fields)
    assert in_a_slot(2048) == code


def test_a_failure_in_a_lowered_slot_is_not_believed_and_teaches_the_next_run(store, scheduler, in_a_slot):
    script = f"{holding(60)}; test $N != 5 || grep -q 'Memory = 2048' \"$_CONDOR_MACHINE_AD\""
    pool = shim.Executor("r")
    pool.map(tasks(6, script)[:5])
    run_batch(scheduler)
    pool.poll()
    [job] = pool.map(tasks(6, script)[5:])
    assert (requests(scheduler)[1], in_a_slot(128), in_a_slot(2048)) == ((1, 128), Exit.MORE_MEMORY, 0)
    scheduler.queue.clear()
    assert job.wait().state == "succeeded"
    pool.shutdown()
    [key] = store.keys("runs/.shim/usage/")
    assert max(memory for _, memory, _ in json.loads(store.get(f"runs/.shim/usage/{key}"))["usages"]) > 1.5 * GIB


def test_a_full_disk_is_believed_only_of_a_lowered_request(store, scheduler, in_a_slot):
    pool = shim.Executor("r")
    alike = tasks(2, "[ $N = 0 ] || { echo sort: No space left on device >&2; exit 2; }", disk="auto")
    pool.map(alike[:1])
    scheduler.run()
    pool.poll()
    pool.map(alike[1:])
    assert in_a_slot(128, disk=1100) == Exit.MORE_DISK
    assert in_a_slot(128, disk=9000) == 0


@pytest.mark.parametrize(("slot_memory", "outcome"), [(20, "outgrew"), (2000, "evicted")])
def test_a_job_that_is_stopped_while_over_its_slot_is_not_called_evicted(
    submit, scheduler, tmp_path, slot_memory, outcome
):
    (ad := tmp_path / "machine.ad").write_text(f"Memory = {slot_memory}\nDisk = 10000000\n")
    submit("dd if=/dev/zero bs=60M count=1 | sleep 60", memory="auto")
    process = scheduler.start(env={"_CONDOR_MACHINE_AD": str(ad)})
    eventually(
        lambda: any(int(f"0{each.read_text()[:15].strip()}") > 50_000 for each in process.scratch.rglob("samples"))
    )
    process.terminate()
    scheduler.finish(process, requeue=True)
    assert [each["outcome"] for each in attempts()][:1] == [outcome]


def test_a_pack_goes_on_and_only_what_outgrew_runs_again(store, scheduler, in_a_slot, tmp_path):
    script = f'echo $N >>{tmp_path}/ran; [ $N != 1 ] || grep -q 4096 "$_CONDOR_MACHINE_AD" || {{ {JAVA}; }}'
    jobs = shim.Executor("r").map(tasks(3, script), pack=3)
    assert (in_a_slot(2048), in_a_slot(4096)) == (Exit.MORE_MEMORY, 0)
    assert (tmp_path / "ran").read_text().split() == ["0", "1", "2", "1"]
    assert {job.wait().state for job in jobs} == {"succeeded"}


# Advice


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (
            ["--memory", "8G"],
            r"r asked for 8G of memory, and used at most 6\d(\.\d)?M in 1 task. `--memory 128M` would",
        ),
        (["--disk", "50G"], r"`--disk 1G` would have done, or `--disk auto`"),
        (["--memory", "256M"], None),
        (["--memory", "auto", "--disk", "auto"], None),
        ([], None),
    ],
)
def test_the_last_lines_say_what_would_have_done(store, scheduler, cli, flags, advice):
    cli("run", "--name", "r", "--image", "unused:1", "--detach", *flags, "--script", holding(60))
    scheduler.run()
    code, _, said = cli("wait", "r")
    assert code == 0
    assert re.search(advice, said) if advice else "asked for" not in said


# On a pool


@pytest.mark.parametrize("backend", ["condor", "local"])
def test_a_run_sizes_itself_and_a_task_that_docker_kills_runs_again(run, docker_image, backend):
    """t0 is never among the first five."""
    script = "case {{n}} in 0) size=600 ;; *) size=20 ;; esac; dd if=/dev/zero of=/dev/null bs=${size}M count=8"
    grid = ("--grid", "n=0,1,2,3,4,5,6", "--memory", "auto", "--disk", "auto")
    done = run(*grid, "--backend", backend, "--image", docker_image, "--script", script)
    assert done.returncode == 0, done.stderr
    final = {each["task"]: each["attempts"][-1] for each in parsed(run.ask("stats", "--json"))}
    assert sorted(each["asked_memory_bytes"] // MIB for each in final.values()) == [128] * 2 + [2048] * 5
    assert final["0"]["asked_memory_bytes"] == 128 * MIB
    assert final["0"]["peak_memory_bytes"] >= 600 * MIB


def test_a_command_that_waits_for_a_child_that_was_killed_is_stopped(run, docker_image):
    script = f"{holding(300)} || true; sleep 600"
    flags = ["--backend", "local", "--image", docker_image, "--memory", "128M", "--time", "60s", "--script", script]
    status = run.result(*flags, env={"SHIM_RESOURCE_RETRIES": 0})
    assert status["cause"] == "memory"
    assert status["run_seconds"] < 30
