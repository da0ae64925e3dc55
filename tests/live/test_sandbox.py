"""`shim sandbox`, as its users meet it."""

import json
import signal
import subprocess
import sys
from contextlib import suppress

import boto3
import psutil
import pytest

from shim import sandbox as sandboxes
from shim.sandbox import Options, debian, host, lifecycle, releases
from shim.sandbox.services import Service
from tests.support.waiting import eventually

SUBMIT = "import sys, htcondor2; htcondor2.Schedd().submit(htcondor2.Submit(sys.argv[1]))"


def processes_of(directory):
    return [process for name in lifecycle.SERVICES for process in Service(directory, name).processes()]


def listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # root in a container cannot look into them all
            addresses |= {c.laddr.ip for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN}
    return addresses


def sleepers(directory):
    found = []
    for process in processes_of(directory):
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.cmdline() == ["sleep", "987"] else []
    return found


def test_env_points_a_shell_at_the_sandbox(cli, sandbox):
    exports = cli("sandbox", "env", "--dir", sandbox.directory).stdout
    script = f"""{exports}
        echo "${{AWS_PROFILE-unset}} $SHIM_ROOT"
        s5cmd --endpoint-url "$AWS_ENDPOINT_URL" ls | grep -Eo 's3://(data|shim)$'
        condor_status -schedd -af Name
        echo "$SHIM_DOCKER_VOLUMES"
    """
    env = {"PATH": "/usr/bin:/bin", "AWS_PROFILE": "production"}
    *lines, volumes = subprocess.check_output(["sh", "-ec", script], env=env, text=True).splitlines()
    assert lines == ["unset s3://shim/runs", "s3://data", "s3://shim", *sandbox.schedds]
    assert json.loads(volumes) == {str(sandbox.volumes["shared"]): "SHARED", str(sandbox.volumes["cache"]): "CACHE"}


def test_up_twice_keeps_the_running_sandbox(cli, sandbox):
    again = cli("sandbox", "up", "--dir", sandbox.directory)
    assert again.returncode == 0, again.stderr
    assert "keeps the options" in again.stderr
    assert sandboxes.attach(sandbox.directory) == sandbox


def test_it_listens_on_loopback_alone(sandbox):
    assert listening_addresses(processes_of(sandbox.directory)) - {"::1"} == {"127.0.0.1"}


@pytest.mark.parametrize("plain_sandbox", ["docker"], indirect=True)
def test_down_ends_running_jobs_and_their_orphans(cli, plain_sandbox):
    home = plain_sandbox.state_directory
    (home / "job.sh").write_text("#!/bin/sh\ntrap '' TERM\n(setsid sleep 987 &)\nsleep 987\nexit\n")
    (home / "job.sh").chmod(0o755)
    images = [plain_sandbox.sif_image, *([f"docker://{plain_sandbox.docker_image}"] if plain_sandbox.engine else [])]
    for image in images:
        keys = f"container_image = {image}\nexecutable = job.sh\nshould_transfer_files = YES"
        subprocess.run([sys.executable, "-c", SUBMIT, keys], cwd=home, check=True)
    eventually(lambda: len(sleepers(plain_sandbox.directory)) >= 2 * len(images))
    started = processes_of(plain_sandbox.directory)

    assert cli("sandbox", "down", "--dir", plain_sandbox.directory).returncode == 0

    assert [process for process in started if process.is_running()] == []
    mounts = [partition.mountpoint for partition in psutil.disk_partitions(all=True)]
    assert [mount for mount in mounts if mount.startswith(f"{plain_sandbox.directory}/")] == []
    assert "no sandbox is running" in cli("sandbox", "env", "--dir", plain_sandbox.directory).stderr
    assert "no sandbox was running" in cli("sandbox", "down", "--dir", plain_sandbox.directory).stderr


def test_without_htcondor_it_offers_the_local_backend_and_recovers_from_a_crash(cli, sandbox_directory, monkeypatch):
    def client():
        for name, value in sandboxes.attach(sandbox_directory).store.env.items():
            monkeypatch.setenv(name, value)
        return boto3.session.Session().client("s3")

    up = ("sandbox", "up", "--dir", sandbox_directory, "--htcondor", "none", "--no-docker")
    assert "local backend" in cli(*up).stderr
    exports = cli("sandbox", "env", "--dir", sandbox_directory).stdout
    assert "export SHIM_BACKEND=local" in exports
    assert "CONDOR_CONFIG" not in exports
    client().put_object(Bucket="data", Key="kept", Body=b"yes")

    (minio,) = Service(sandbox_directory, "minio").processes()
    minio.send_signal(signal.SIGKILL)
    minio.wait(10)

    assert cli(*up).returncode == 0
    assert client().get_object(Bucket="data", Key="kept")["Body"].read() == b"yes"


def test_auto_does_without_htcondor_where_none_can_be_had(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(host, "which", lambda name: None)
    monkeypatch.setattr(host, "cache_directory", lambda: tmp_path)
    monkeypatch.setattr(debian, "own_suite", lambda: None)
    assert releases.find(Options().htcondor) is None
    assert "HTCondor is not installed" in capsys.readouterr().err


def test_the_condor_master_on_path_or_named_is_used(sandbox):
    assert releases.find("auto") == releases.find(str(sandbox.bin / "condor_master")) == releases.find("25")


def test_stopping_spares_a_process_that_took_over_a_recorded_id(tmp_path):
    service = Service(tmp_path, "daemon")
    service.start(["sleep", "60"])
    record = json.loads((tmp_path / "daemon.process").read_text())
    service.stop()
    with subprocess.Popen(["sleep", "60"]) as stranger:
        reused = {**record, "keeper_pid": stranger.pid, "daemon_pid": stranger.pid}
        (tmp_path / "daemon.process").write_text(json.dumps(reused))
        service.stop()
        assert stranger.poll() is None
        stranger.kill()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--dir", "/tmp/sandbox"], "a /tmp and a /var/tmp of their own"),
        (["--dir", "{directory}/two words"], "only letters, digits"),
        (["--dir", "{directory}", "--htcondor", "8.8"], "names no HTCondor"),
        (["--dir", "{directory}", "--memory", "8"], "not a size with a unit"),
    ],
)
def test_bad_options_get_one_line(cli, sandbox_directory, arguments, complaint):
    refused = cli("sandbox", "up", *(argument.format(directory=sandbox_directory) for argument in arguments))
    assert refused.returncode == 125
    (line,) = refused.stderr.splitlines()
    assert complaint in line


def test_a_directory_with_other_files_is_left_alone(cli, sandbox_directory):
    (sandbox_directory / "bin").mkdir(parents=True)
    assert "it holds other files" in cli("sandbox", "up", "--dir", sandbox_directory).stderr
    assert list(sandbox_directory.iterdir()) == [sandbox_directory / "bin"]


def test_seaweedfs_is_a_second_real_store(seaweedfs, monkeypatch):
    for name, value in seaweedfs.items():
        monkeypatch.setenv(name, value)
    client = boto3.session.Session().client("s3")
    client.put_object(Bucket="data", Key="a/b", Body=b"seaweed")
    reply = client.get_object(Bucket="data", Key="a/b")
    assert reply["Body"].read() == b"seaweed"
    assert "SeaweedFS" in reply["ResponseMetadata"]["HTTPHeaders"]["server"]
