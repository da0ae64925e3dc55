"""What every backend must do alike. Starting a job is the costly step, so each test asks several things of one."""

import json

import pytest

from shim import Executor, State, Task, TaskFailedError, as_completed
from tests.support.waiting import eventually

PATIENCE = 120


@pytest.fixture(autouse=True)
def root(bucket, monkeypatch):
    monkeypatch.setenv("SHIM_ROOT", f"s3://{bucket}/runs")


@pytest.fixture(params=["condor", "local"])
def backend(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIM_BACKEND", request.param)
    if request.param == "local":  # tests that shared a state directory would also share the cores
        monkeypatch.setenv("SHIM_STATE_DIR", str(tmp_path / "state"))
    return request.param


@pytest.fixture
def read(s3, bucket):
    return lambda key: s3.get_object(Bucket=bucket, Key=key)["Body"].read().decode()


def by_task(done):
    return {row["task"]: row for row in map(json.loads, done.stdout.splitlines())}


def outcomes(done):
    return {task: (row["state"], row["exit_code"], row["cause"]) for task, row in by_task(done).items()}


def test_inputs_outputs_mounts_and_markers(backend, image, cli, s3, bucket, read):
    s3.put_object(Bucket=bucket, Key="in.txt", Body=b"one\ntwo\nthree\n")
    s3.put_object(Bucket=bucket, Key="hg38/chr1.fa", Body=b"ACGT\n")
    s3.put_object(Bucket=bucket, Key="shared/old", Body=b"old\n")
    done = cli(
        *("run", "--name", "r", "--image", image, "-i", f"s3://{bucket}/in.txt", "-o", "n.txt"),
        *("-v", f"s3://{bucket}/hg38:/ref/hg38:ro", "-v", f"s3://{bucket}/shared:/shared"),
        *("--", "sh", "-c", "wc -l <in.txt >n.txt; cat /ref/hg38/chr1.fa; cp /shared/old /shared/new; id -u >&2"),
    )
    assert (done.returncode, done.stdout) == (0, "ACGT\n"), done.stderr
    assert read("runs/r/task/n.txt").strip() == "3"
    assert read("runs/r/task/.exitcode") == "0"
    assert int(read("runs/r/task/.command.err")) > 0
    assert read("shared/new") == "old\n"


def test_a_pack_keeps_exit_codes_exactly_and_directories_apart(backend, image, cli, tmp_path, read):
    codes = [0, 7, 137, 255]
    (tmp_path / "codes.csv").write_text("name,code\n" + "".join(f"c{code},{code}\n" for code in codes))
    done = cli(
        *("run", "--name", "r", "--image", image, "--each", "codes.csv", "--pack", 4, "--json"),
        *("--", "sh", "-c", "mkdir mine || exit 99; md5sum </proc/self/mountinfo; exit $SHIM_ROW_code"),
    )
    assert done.returncode == 1, done.stderr
    assert outcomes(done) == {f"c{c}": ("failed", c, "command") if c else ("succeeded", 0, None) for c in codes}
    assert [read(f"runs/r/c{code}/.exitcode") for code in codes] == list(map(str, codes))
    assert len({read(f"runs/r/c{code}/.command.out") for code in codes}) == 1, "they ran in one container"


def test_an_entrypoint_is_not_run_and_the_exit_code_is_the_commands(backend, busybox_variant, cli):
    image = busybox_variant('ENTRYPOINT ["false"]', "ENV FROM_IMAGE=kept")
    done = cli("run", "--image", image, "--", "sh", "-c", "echo $FROM_IMAGE; exit 255")
    assert (done.returncode, done.stdout) == (255, "kept\n"), done.stderr


def test_a_detached_run_is_followed_from_later_shells(backend, sandbox, cli, tmp_path):
    command = "echo out; echo err >&2; echo result >r.txt"
    done = cli("run", "--name", "r", "--image", sandbox.image, "--detach", "--", "sh", "-c", command)
    assert (done.returncode, done.stdout) == (0, "r\n"), done.stderr

    def later(*args):
        return cli(*args, env={"SHIM_BACKEND": None})

    [status] = by_task(later("status", "r", "--json")).values()
    assert status.keys() >= {"run", "task", "state", "exit_code", "cause", "reason", "workdir"}
    assert status["state"] in ("queued", "running", "succeeded")
    assert outcomes(later("wait", "r", "--json")) == {"task": ("succeeded", 0, None)}
    logs = later("logs", "r/task")
    assert (logs.stdout, logs.stderr) == ("out\n", "err\n")
    assert later("fetch", "r", "got").returncode == 0
    assert (tmp_path / "got/r.txt").read_text() == "result\n"
    listed = json.loads(later("list", "--json").stdout)
    assert (listed["run"], listed["succeeded"]) == ("r", 1)


def test_cancelling_from_another_shell_lets_the_command_clean_up(backend, image, cli, read):
    command = "trap 'echo stopping; exit' TERM; echo ready; sleep 600 & wait"
    with Executor("r") as pool:
        job = pool.submit(Task(image=image, command=command))
        eventually(lambda: job.stdout() == "ready\n")
        done = cli("cancel", "r", "--json")
        assert outcomes(done) == {"task": ("cancelled", None, None)}, done.stderr
        assert job.wait(PATIENCE).state is State.CANCELLED
    assert read("runs/r/task/.exitcode") == "125"
    assert read("runs/r/task/.command.out") == "ready\nstopping\n"


def test_retries_and_the_time_limit(backend, sandbox, cli):
    with Executor("r") as pool:
        flaky = Task(name="flaky", image=sandbox.image, command="echo try; exit 3", retries=1)
        slow = Task(name="slow", image=sandbox.image, command="sleep 600", time="1s")
        statuses = [job.wait(PATIENCE) for job in pool.map([flaky, slow])]
    assert [(status.cause, status.exit_status) for status in statuses] == [("command", 3), ("timeout", 125)]
    assert cli("logs", "r/flaky", "--all").stdout == "try\ntry\n"


def test_the_executor(backend, sandbox, s3, bucket, read):
    def task(name, command, **fields):
        return Task(name=name, image=sandbox.image, command=command, **fields)

    with Executor("r") as pool:
        good, bad = pool.map([task("good", "echo hi | tee d", outputs=["d"]), task("bad", "exit 7")], pack=2)
        endless = pool.submit(task("endless", "sleep 600"))
        with pytest.raises(TimeoutError):
            endless.result(timeout=0)
        assert endless.cancel()
        assert {job.name for job in as_completed([good, bad, endless], PATIENCE)} == {"good", "bad", "endless"}
        assert good.result().outputs == {"d": f"s3://{bucket}/runs/r/good/d"}
        assert not good.cancel()
        with pytest.raises(TaskFailedError) as failure:
            bad.result()
        assert failure.value.status.exit_code == 7
    with Executor() as later:
        states = {job.name: job.status().state for job in later.attach("r")}
        assert states == {"good": "succeeded", "bad": "failed", "endless": "cancelled"}
        assert later.attach(good.id)[0].stdout() == read("runs/r/good/d") == "hi\n"


def test_a_task_that_failed_on_the_pool_is_retried_on_this_machine(sandbox, cli):
    off_the_pool = 'test -z "$_CONDOR_JOB_AD" && echo here'
    assert cli("run", "--name", "r", "--image", sandbox.image, "--", "sh", "-c", off_the_pool).returncode == 1
    done = cli("retry", "r", "--backend", "local")
    assert (done.returncode, done.stdout) == (0, "here\n"), done.stderr
