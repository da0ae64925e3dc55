"""Markers, signals and a failing store: the real bootstrap and MinIO, with the test as the scheduler."""

import json
import os
import random
import re
import shutil
import string
import threading
import time
from dataclasses import replace

import psutil
import pytest

import shim
from shim.formats import JobView, Phase
from shim.job.exits import Exit
from shim.reports.why import activities
from shim.store.client import concurrently
from shim.task.units import MIB
from tests.support import proxy as faults
from tests.support.fixtures import every_shell
from tests.support.scheduler import processes_in
from tests.support.waiting import eventually

QUICK = {"transfer_tries": 1}
WORKDIR = "runs/r/task/"


def from_a_job(request):
    return request.is_from_a_job


def records(store):
    return [json.loads(store.get(WORKDIR + key)) for key in store.keys(WORKDIR) if key.endswith("record.json")]


@every_shell
def test_any_text_reaches_the_command_byte_for_byte(store, scheduler):
    rng = random.Random(2)
    pieces = [*string.printable, "$(Cluster)", "$ENV(HOME)", "`id`", "\n0 command ", "'\"'", "é", "雪", "\x01", "\\\n"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(300)]
    env = {f"V{number}": text for number, text in enumerate(texts)} | {"task": "mine", "LC_ALL": "C.UTF-8"}
    script = 'printf "%s\\0" "$@" ' + " ".join(f'"${name}"' for name in env) + ' "$workdir" "$PATH"'
    job = shim.Executor("r").submit(shim.Task(image="unused:1", command=["sh", "-c", script, "sh", *texts], env=env))
    scheduler.run(env={"workdir": "the image's", "odd.name": "x"})
    assert job.stdout().split("\0")[:-1] == [*texts, *env.values(), "the image's", os.defpath]


def test_the_marker_is_the_last_write_to_the_work_directory(store, proxy, execute):
    execute("echo >a; echo >b; echo said").result()
    assert proxy.seen("PUT", WORKDIR)[-1].path.endswith("/.exitcode")
    assert store.get(f"{WORKDIR}.exitcode") == b"0"
    assert store.get(f"{WORKDIR}.command.begin").decode() == records(store)[0]["execution"]


def test_the_commands_failure_is_not_hidden_by_its_missing_output(store, execute, tmp_path):
    job = execute(
        "echo residual >solver.log; echo oops >&2; exit 7", outputs=["result", f"solver.log={store.url}final/"]
    )
    status = job.wait()
    assert (status.state, status.cause, status.exit_code, job.stderr()) == ("failed", "command", 7, "oops\n")
    assert [path.read_text() for path in job.fetch(tmp_path / "got")] == ["residual\n"]
    assert store.keys("final/") == []


def test_a_missing_output_fails_the_task_and_an_empty_glob_does_not(store, execute, scheduler):
    status = execute("touch results.tsv", outputs=["optional*", "result.tsv"]).wait()
    assert (status.state, status.cause) == ("failed", "output")
    assert status.reason == "Exited 0 but did not write result.tsv. The directory holds: results.tsv."
    execute("touch results.tsv", outputs=["optional*", "result.tsv"])
    assert len(scheduler.submitted) == 2


def test_a_refused_output_is_named_and_there_is_no_success(store, proxy, execute):
    proxy.on("PUT", "task/two$", faults.refuse(403, "AccessDenied"))
    job = execute("touch one two three")
    with pytest.raises(shim.TaskFailedError, match=r"task/two.*AccessDenied"):
        job.result()
    assert (job.status().cause, store.get(f"{WORKDIR}.exitcode")) == ("output", b"125")


def test_an_eviction_during_the_upload_leaves_no_marker(store, proxy, submit, scheduler):
    stalled = proxy.on("PUT", "task/two$", faults.stall, times=1)
    job = submit("touch one two three")
    process = scheduler.start()
    eventually(lambda: stalled.times == 0)
    process.terminate()
    assert scheduler.finish(process, requeue=True) == Exit.INTERRUPTED
    assert (store.get(f"{WORKDIR}.exitcode"), job.status().state) == (None, "queued")
    scheduler.run()
    assert set(job.result().outputs) == {"one", "two", "three"}


@every_shell
def test_an_eviction_signals_the_whole_group_saves_the_logs_and_costs_no_retry(store, submit, scheduler, tmp_path):
    inner = f"trap 'echo grandchild stopped; exit' TERM; touch {tmp_path}/ready; sleep 60 & wait"
    script = f'test -e {tmp_path}/ready && exit 3; echo begun; sh -c "$INNER" & wait'
    job = submit(script, env={"INNER": inner}, retries=1)
    process = scheduler.start()
    eventually((tmp_path / "ready").exists)
    process.terminate()
    scheduler.finish(process, requeue=True)
    assert (store.get(f"{WORKDIR}.exitcode"), job.stdout()) == (None, "begun\ngrandchild stopped\n")
    assert "evicted" in job.status().reason
    assert scheduler.run(requeue=True) == Exit.RERUN
    assert store.get(f"{WORKDIR}.exitcode") is None
    assert (scheduler.run(), job.wait().exit_code, len(records(store)), len(scheduler.submitted)) == (0, 3, 3, 1)


def test_a_superseded_execution_stores_nothing_more(store, submit, scheduler, tmp_path):
    freeze = f"until test -e {tmp_path}/go; do sleep 1; done"
    job = submit(f"if mkdir {tmp_path}/first; then {freeze}; n=1; else n=2; fi; echo $n | tee n")
    frozen = scheduler.start()
    eventually((tmp_path / "first").exists)
    scheduler.run()
    (tmp_path / "go").touch()
    frozen.wait()
    assert (store.get(job.result().outputs["n"]), job.stdout(), store.get(f"{WORKDIR}.command.out")) == (
        b"2\n",
        "2\n",
        b"2\n",
    )


def test_a_job_that_starts_again_does_not_rerun_what_has_ended(store, proxy, submit, scheduler, tmp_path):
    job = submit(f"echo >>{tmp_path}/runs", settings=QUICK)
    proxy.on("PUT", r"\.shim/note\.", faults.refuse(403, "AccessDenied"), when=from_a_job)
    scheduler.run(requeue=True)
    scheduler.run()
    assert (job.wait().state, (tmp_path / "runs").read_text()) == ("succeeded", "\n")


def test_a_stale_marker_is_never_the_result(store, submit, scheduler):
    store.put("w/.exitcode", "0")
    job = submit("test ! -e .exitcode && exit 5", workdir=f"{store.url}w")
    assert store.get("w/.exitcode") is None
    store.put("w/.exitcode", "0")
    assert job.status().state == "queued"
    scheduler.run()
    assert (job.wait().exit_code, store.get("w/.exitcode")) == (5, b"5")


@every_shell
def test_the_time_limit_stops_the_command_and_what_it_started(execute, tmp_path):
    status = execute(f"sleep 60 & echo $! >{tmp_path}/pid; wait", time="1s").wait()
    assert (status.cause, status.exit_code) == ("timeout", None)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_the_record_holds_peak_memory_and_phase_times(store, execute):
    execute('awk \'BEGIN { s = "x"; for (i = 0; i < 25; i++) s = s s; system("sleep 2") }\'').result()
    [record] = records(store)
    assert 32 * 1024 <= record["peak_memory_kb"] < 200 * 1024
    assert record["run_ms"] >= 2000
    assert min(record["fetch_ms"], record["upload_ms"]) >= 0


@every_shell
def test_a_long_phase_says_how_far_it_has_got(store, proxy, submit, scheduler, tmp_path):
    def says(pattern):
        return eventually(
            lambda: re.fullmatch(pattern, activities(job._launcher.tracker, [job.status()]).get("task", ""))
        )

    store.put("in/quick", b"x" * 3 * MIB)
    store.put("in/slow", b"x" * MIB)
    fetched, stored = threading.Event(), threading.Event()
    proxy.on("GET", "in/slow$", faults.after(fetched.wait))
    proxy.on("PUT", "task/slow$", faults.after(stored.wait))
    job = submit(
        f"cp in/* .; cp in/slow more; until test -e {tmp_path}/go; do sleep 0.2; done", inputs=[f"{store.url}in"]
    )
    process = scheduler.start()
    says("fetching inputs, 3M of 4M")
    fetched.set()
    says(r"peak memory [\d.]+[KM]")
    (tmp_path / "go").touch()
    says("uploading outputs, [45]M of 5M")
    stored.set()
    scheduler.finish(process)
    assert (job.wait().state, proxy.seen("PUT", WORKDIR)[-1].path.rpartition("/")[2]) == ("succeeded", ".exitcode")


@every_shell
def test_damaged_downloads_are_fetched_again(store, proxy, execute):
    for number in range(50):
        store.put(f"in/{number}", f"content {number:03}\n")
    proxy.on("GET", "in/1$", faults.refuse(503, "SlowDown"), times=2)
    proxy.on("GET", "in/2$", faults.cut_in_half, times=1)
    proxy.on("GET", "in/3$", faults.flip_a_byte, times=1)
    job = execute("cat in/* | sort", inputs=[f"{store.url}in"])
    assert job.stdout() == "".join(f"content {number:03}\n" for number in range(50))
    assert [len(proxy.seen("GET", f"in/{number}$")) for number in range(1, 5)] == [3, 2, 2, 1]


def test_a_large_prefix_costs_one_request_a_file_and_is_still_verified(store, proxy, execute):
    for number in range(100):
        store.put(f"in/{number}", "x")
    proxy.on("GET", "in/3$", faults.flip_a_byte, times=1)
    assert execute("cat in/*", inputs=[f"{store.url}in"]).stdout() == "x" * 100
    assert len(proxy.seen("GET|HEAD", r"in/\d+$")) < 110


@every_shell
def test_the_large_files_of_a_large_prefix_are_fetched_once_and_verified(store, proxy, execute):
    large, small = ["a, b", " é*", "sub/[1]?", *(f"z{n}" for n in range(7))], ["a1 b", " é1", *map(str, range(100))]
    for name in large:
        store.put_in_parts(f"in/{name}", name)
    concurrently(lambda name: store.put(f"in/{name}", name), small)
    proxy.on("GET", "in/z0$", faults.flip_a_byte, times=1)
    job = execute("find in -type f -exec grep -h . {} +", inputs=[f"{store.url}in"])
    assert sorted(job.stdout().splitlines()) == sorted(large + small)
    fetches = {name: len(proxy.seen("GET", f"in/{re.escape(name)}$")) for name in large + small}
    assert fetches == dict.fromkeys(large + small, 1) | {"z0": 2}


@pytest.mark.parametrize("size", [10, 11 * MIB])
def test_the_command_never_starts_on_a_damaged_input(store, proxy, execute, size):
    made = execute(f"head -c {size} /dev/zero >f", run="made", settings={"part_size": "5M"})
    proxy.on("GET", "/f$", faults.flip_a_byte)
    job = execute("echo started", inputs=[made.result().outputs["f"]], settings=QUICK)
    assert (job.wait().cause, job.stdout()) == ("input", "")
    assert "damaged" in job.status().reason


def test_a_multipart_input_that_arrives_damaged_once_is_fetched_again(store, proxy, execute):
    made = execute(f"head -c {11 * MIB} /dev/zero >f", run="made", settings={"part_size": "5M"})
    proxy.on("GET", "/f$", faults.flip_a_byte, times=1)
    assert execute("tr -d '\\0' <f | wc -c", inputs=[made.result().outputs["f"]]).stdout() == "0\n"


@pytest.mark.parametrize("settings", [{}, {"etags_are_digests": False}])
def test_an_input_that_changes_in_mid_transfer_is_noticed(store, proxy, execute, settings):
    proxy.on("GET", "/f$", faults.after(lambda: store.put("f", "new")), when=from_a_job)
    status = execute("echo started", inputs=[store.put("f", "old")], settings=settings).wait()
    assert status.cause == "input"
    assert "has changed" in status.reason


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_stalled_transfer_is_tried_again_and_leaves_no_partial_file(store, proxy, execute, method):
    source = store.put("in/f", "data")
    stalled = proxy.on(method, "/f$", faults.stall, times=1)
    job = execute("ls -A; cp in f", inputs=[f"in={source}"], settings={"stall_timeout": "2s"})
    assert (store.get(job.result().outputs["f"]), job.stdout(), stalled.times) == (b"data", "in\n", 0)


@pytest.mark.parametrize("size", [4, 2 * MIB])
def test_no_command_starts_beside_the_partial_files_of_a_killed_s5cmd(store, proxy, submit, scheduler, size, tmp_path):
    stalled = proxy.on("GET", "/f$", faults.stall, times=1)
    job = submit(f"ls -A | tee -a {tmp_path}/seen; wc -c <f", inputs=[store.put("f", b"x" * size)])
    process = scheduler.start()
    eventually(lambda: not stalled.times)
    for s5cmd in (each for each in processes_in(process.scratch) if "s5cmd" in each.info["name"]):
        s5cmd.kill()
    assert scheduler.finish(process, requeue=True) == (0 if size == 4 else Exit.STORE_BEFORE)
    scheduler.run()
    assert job.stdout() == f"f\n{size}\n"
    assert (tmp_path / "seen").read_text() == "f\n"


@every_shell
def test_the_command_never_starts_after_s5cmd_ran_out_of_file_descriptors(store, proxy, submit, scheduler, tmp_path):
    concurrently(lambda number: store.put(f"in/{number}", "x"), range(100))
    (s5cmd := tmp_path / "s5cmd").write_text(
        f'#!/bin/sh\ncase "$*" in *"/in/*"*) ulimit -n 16 ;; esac\nexec {shutil.which("s5cmd")} "$@"\n'
    )
    s5cmd.chmod(0o755)
    # If the store answered at once, the downloads might never overlap enough.
    proxy.on("GET", "/in/", faults.after(lambda: time.sleep(0.5)), times=16, when=lambda each: each.is_from_a_job)
    submit(f"touch {tmp_path}/started", inputs=[f"{store.url}in"], settings={"s5cmd": s5cmd})
    assert (scheduler.run(), (tmp_path / "started").exists()) == (Exit.STORE_BEFORE, False)


def test_a_store_that_caps_requests_gets_parts_and_only_a_failed_part_twice(store, proxy, execute, tmp_path):
    cap = 6 * MIB
    proxy.on("PUT", "", faults.refuse(400, "EntityTooLarge"), when=lambda request: request.size > cap)
    proxy.on("PUT", r"/over\?partNumber=2", faults.refuse(500, "InternalError"), times=1)
    script = (
        f"head -c {cap - 1} /dev/urandom >under; head -c {cap} /dev/urandom >at; head -c {cap + 1} /dev/urandom >over"
    )
    job = execute(script, settings={"part_size": "5M"})
    assert sorted(path.stat().st_size for path in job.fetch(tmp_path / "got")) == [cap - 1, cap, cap + 1]
    assert [len(proxy.seen("PUT", rf"/over\?partNumber={part}")) for part in (1, 2)] == [1, 2]
    assert not any(map(store.has_unfinished_upload, job.result().outputs.values()))


@pytest.mark.parametrize(
    ("fault", "code", "cause", "words"),
    [
        (faults.hang_up, Exit.STORE_BEFORE, "input", "Your command did not start"),
        (faults.refuse(403, "RequestTimeTooSkewed"), Exit.STORE_BEFORE, "input", "clock"),
        (faults.refuse(400, "ExpiredToken"), Exit.EXPIRED, "credentials", "expired"),
        (faults.refuse(403, "InvalidAccessKeyId"), Exit.DENIED, "credentials", "InvalidAccessKeyId"),
    ],
)
def test_a_job_that_cannot_use_the_store_says_why_without_it(
    proxy, submit, scheduler, tmp_path, fault, code, cause, words
):
    proxy.on(".*", "", fault, when=from_a_job)
    job = submit(f"touch {tmp_path}/started", settings=QUICK)
    assert (scheduler.run(), job.wait().cause, (tmp_path / "started").exists()) == (code, cause, False)
    assert words in job.status().reason


def test_keys_that_expire_between_the_run_and_the_upload_are_a_distinct_result(
    store, proxy, submit, scheduler, tmp_path
):
    proxy.on(
        ".*", "", faults.refuse(400, "ExpiredToken"), when=lambda r: r.is_from_a_job and (tmp_path / "ran").exists()
    )
    job = submit(f"touch {tmp_path}/ran out")
    assert (scheduler.run(), job.wait().cause) == (Exit.EXPIRED, "credentials")


def test_a_job_whose_keys_cannot_last_does_not_start_computing(submit, scheduler, tmp_path):
    job = submit(
        f"touch {tmp_path}/started", time="2h", settings={"scoped_credentials": True, "credentials_lifetime": "1h"}
    )
    assert (scheduler.run(), job.wait().cause, (tmp_path / "started").exists()) == (Exit.EXPIRED, "credentials", False)


def test_an_image_that_lacks_a_utility_is_told_which(submit, scheduler, tmp_path):
    job = submit("true")
    scheduler.submitted[0] = replace(scheduler.submitted[0], busybox=None)
    bootstrap = scheduler.submitted[0].directory / "bootstrap.sh"
    bootstrap.write_text(bootstrap.read_text().replace("/usr/bin:/bin", ""))
    (tmp_path / "bin").mkdir()
    for utility in ("cat", "ls", "mkdir"):
        (tmp_path / "bin" / utility).symlink_to(shutil.which(utility))
    assert (scheduler.run(env={"PATH": str(tmp_path / "bin")}), job.wait().cause) == (Exit.IMAGE, "image")
    assert job.status().reason.startswith("The image lacks: awk chmod cp ")


def test_a_job_that_the_worker_starts_outside_its_image_does_not_run(execute):
    job = execute("echo started", runtime="apptainer")
    assert (job.wait().cause, job.stdout()) == ("image", "")
    assert "outside its image" in job.status().reason


def test_a_mount_that_the_worker_skipped_stops_the_job(store, execute):
    job = execute("echo started", mounts=[f"{store.put('ref/x')[:-1]}:/no/such/mount:ro"])
    assert (job.wait().cause, job.stdout()) == ("input", "")
    assert "/no/such/mount" in job.status().reason


# Packs and the cache


def pack_of(commands, settings=None, pack=None, **fields):
    tasks = [shim.Task(name=name, image="unused:1", command=command, **fields) for name, command in commands.items()]
    return shim.Executor("r", **(settings or {})).map(tasks, pack=pack or len(tasks))


@every_shell
def test_a_pack_gives_each_task_a_fresh_directory_and_fetches_shared_inputs_once(store, proxy, scheduler):
    store.put("mounted/m", "mount\n")
    commands = dict.fromkeys("abc", f"ls; cat ref /tmp/{store.name}/m; echo spoiled >ref; touch litter") | {
        "b": "exit 4"
    }
    jobs = pack_of(
        commands, inputs=[store.put("ref", "reference\n")], mounts=[f"{store.url}mounted:/tmp/{store.name}:ro"]
    )
    scheduler.run()
    assert [job.wait().exit_code for job in jobs] == [0, 4, 0]
    assert jobs[0].stdout() == jobs[2].stdout() == "ref\nreference\nmount\n"
    assert len(proxy.seen("GET", f"{store.name}/ref$")) == len(proxy.seen("GET", "mounted/m$")) == 1


@every_shell
def test_a_packed_task_of_small_files_starts_no_s5cmd_and_keeps_the_order_of_its_markers(
    store, proxy, scheduler, tmp_path
):
    (s5cmd := tmp_path / "s5cmd").write_text(
        f'#!/bin/sh\necho >>{tmp_path}/starts\nexec {shutil.which("s5cmd")} "$@"\n'
    )
    s5cmd.chmod(0o755)
    sources = {name: store.put(f"it's/{name}", name) for name in "abc"}
    tasks = [
        shim.Task(name=n, image="unused:1", command="cp i* out", inputs=[f"i 'n={url}"]) for n, url in sources.items()
    ]
    jobs = shim.Executor("r", s5cmd=s5cmd).map(tasks, pack=3)
    scheduler.run()
    assert [job.read("out") for job in jobs] == [b"a", b"b", b"c"]
    assert (tmp_path / "starts").read_text() == "\n\n"
    for index, name in enumerate(sources):
        writes = proxy.seen("PUT", rf"/r/{name}/(out|.*record\.json|\.exitcode)$|note\.1\.\w+\.{index}\.")
        assert [each.path[-3:] for each in writes] == ["out", "son", "ode", "e.0"]


def test_a_pack_that_cannot_send_a_marker_with_the_next_task_sends_it_alone(store, proxy, scheduler):
    proxy.on("PUT", r"/a/\.exitcode", faults.refuse(400, "RequestTimeout"), times=4)
    jobs = pack_of({"a": "exit 3", "b": "true"})
    scheduler.run()
    assert [store.get(f"{job.wait().workdir}.exitcode") for job in jobs] == [b"3", b"0"]


def test_a_scratch_directory_that_holds_a_shared_file_is_fresh_for_each_task_of_a_pack(store, proxy, scheduler):
    scratch = f"/tmp/{store.name}"
    commands = dict.fromkeys("ab", f"cd {scratch}; ls; cat ref; touch litter")
    jobs = pack_of(commands, scratch=[scratch], mounts=[f"{store.put('ref', 'reference')}:{scratch}/ref:ro"])
    scheduler.run()
    assert [job.stdout() for job in jobs] == ["ref\nreference"] * 2
    assert len(proxy.seen("GET", f"{store.name}/ref$")) == 1


def test_a_mount_that_one_task_of_a_pack_only_read_is_writable_for_the_next(store, scheduler):
    store.put("mounted/m")
    target = f"/tmp/{store.name}"
    tasks = [
        shim.Task(name=name, image="unused:1", command=f"stat -c %A {target}", mounts=[f"{store.url}mounted:{where}"])
        for name, where in (("a", f"{target}:ro"), ("b", target))
    ]
    jobs = shim.Executor("r").map(tasks, pack=2)
    scheduler.run()
    assert [job.stdout()[:4] for job in jobs] == ["dr-x", "drwx"]


def test_an_evicted_pack_skips_its_finished_members(store, scheduler, tmp_path):
    log = tmp_path / "log"
    jobs = pack_of(
        {
            "a": f"echo a >>{log}",
            "b": f"echo b >>{log}; mkdir {tmp_path}/once && sleep 60; true",
            "c": f"echo c >>{log}",
        }
    )
    process = scheduler.start()
    eventually((tmp_path / "once").exists)
    assert [job.status().state for job in jobs] == ["succeeded", "running", "queued"]
    process.terminate()
    scheduler.finish(process, requeue=True)
    scheduler.run()
    assert ([job.wait().state for job in jobs], log.read_text().split()) == (["succeeded"] * 3, list("abbc"))


def test_members_of_a_pack_are_cancelled_one_by_one(store, scheduler, tmp_path):
    running, waiting, spared = pack_of(
        {"a": f"echo up; touch {tmp_path}/a; sleep 60", "b": f"touch {tmp_path}/b", "c": "true"}
    )
    process = scheduler.start()
    eventually((tmp_path / "a").exists)
    assert waiting.cancel()
    assert running.cancel()
    scheduler.finish(process)
    assert [job.wait().state for job in (running, waiting, spared)] == ["cancelled", "cancelled", "succeeded"]
    assert (running.stdout(), (tmp_path / "b").exists(), spared.cancel()) == ("up\n", False, False)


@every_shell
def test_concurrent_jobs_fetch_a_shared_input_once_for_a_worker(store, proxy, scheduler, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    source = store.put("ref", b"x" * 9 * MIB)
    jobs = pack_of(
        dict.fromkeys("abcde", "tr -d x <ref | wc -c"), {"worker_cache": str(cache)}, pack=1, inputs=[source]
    )
    for process in [scheduler.start(job) for job in range(4)]:
        scheduler.finish(process)
    assert sum(request.sent for request in proxy.seen("GET", f"{store.name}/ref$")) == 9 * MIB

    [cached] = cache.rglob("ref")
    cached.write_bytes(b"y" * 9 * MIB)
    scheduler.run(4)
    assert [job.stdout().strip() for job in jobs] == ["0"] * 5


def test_a_stray_file_in_the_cache_never_reaches_a_task(store, scheduler, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    source = store.put("ref", b"x" * 9 * MIB)
    jobs = pack_of(dict.fromkeys("ab", "ls -A"), {"worker_cache": str(cache)}, pack=1, inputs=[source])
    scheduler.run(0)
    next(cache.rglob("ref")).with_name("ref123").touch()
    scheduler.run(1)
    assert [job.stdout() for job in jobs] == ["ref\n"] * 2


def test_the_cache_keeps_within_its_size_and_outlives_a_dead_lock(store, execute, scheduler, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    settings = {"worker_cache": str(cache), "worker_cache_size": "3M"}

    def use(name, run):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "f").write_bytes(name.encode() * 2 * MIB)
        execute("true", run=run, inputs=[tmp_path / name], settings=settings).result()
        return list(cache.glob("*/*"))

    [first] = use("a", "r1")
    [second] = use("b", "r2")
    assert first != second
    (lock := first.with_suffix(".lock")).mkdir()
    os.utime(lock, (0, 0))
    assert use("a", "r3") == [first]


@pytest.mark.parametrize("trouble", ["NumHolds = 1\nLastHoldReasonCode = 19", "NumJobCompletions = 1\nExitCode = 127"])
@pytest.mark.parametrize(("starts", "blamed"), [(2, "previous"), (3, "")])
def test_the_previous_machine_is_blamed_only_for_its_own_trouble(
    store, submit, scheduler, tmp_path, trouble, starts, blamed
):
    (ad := tmp_path / "job.ad").write_text(f'{trouble}\nNumShadowStarts = {starts}\nMachineAttrMachine1 = "previous"\n')
    submit("true")
    scheduler.run(env={"_CONDOR_JOB_AD": ad})
    assert [record["failed_host"] for record in records(store)] == [blamed]


def test_inputs_in_one_folder_share_the_failure_of_its_listing(store, proxy, scheduler):
    for number in range(6):
        store.put(f"d/{number}", "x")
    proxy.on("GET", "prefix=.*modes", faults.refuse(400, "Unheard"))
    tasks = [shim.Task(image="unused:1", command="true", inputs=[f"{store.url}d/{number}"]) for number in range(6)]
    with pytest.raises(shim.ShimError, match="Unheard"):
        shim.Executor("r").map(tasks)
    assert len(proxy.seen("GET", "prefix=.*modes")) == 2  # the quick request, and then boto3's


def test_a_job_that_runs_and_has_not_reached_the_store_is_said_to_be_silent(submit, scheduler):
    job = submit("true")
    scheduler.queue[scheduler.submitted[0].token, 0] = JobView(Phase.RUNNING, host="worker", since=time.time() - 100)
    [status] = shim.Executor("r").open("r").statuses()
    assert "cannot reach the store" in activities(job._launcher.tracker, [status])["task"]


def test_the_run_time_leaves_out_a_wait_for_the_store(store, proxy, execute):
    proxy.on("GET", r"\.command\.begin$", faults.after(lambda: time.sleep(4)), times=1)
    assert execute("sleep 2.5").wait().run_seconds < 4
