"""Real Snakemake, with its jobs on the pool and its files in MinIO."""

import gzip
import hashlib
import inspect
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from shim.sandbox import host, images

EXAMPLE = Path(__file__).parents[2] / "examples" / "snakemake"


# The job image: BusyBox, with this machine's bash, this Python and its Snakemake. Nothing is downloaded.


def distributions(*names):
    """These, and all that they require."""
    found, wanted = {}, list(names)
    while wanted:
        distribution = metadata.distribution(wanted.pop())
        if found.setdefault(distribution.name, distribution) is distribution:
            needs = map(Requirement, distribution.requires or ())
            wanted += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return list(found.values())


def write_job_tree(tree, packages):
    def place(path):
        target = tree / Path(path).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    images.write_busybox_tree(tree)
    python, stdlib = Path(sys.executable).resolve(), sysconfig.get_path("stdlib")
    unused = shutil.ignore_patterns("site-packages", "test", "tests", "config-*", "idlelib", "*.opt-?.pyc")
    shutil.copytree(stdlib, place(stdlib), ignore=unused, ignore_dangling_symlinks=True)
    shutil.copy(python, place(python))
    (tree / "bin/python").symlink_to(python)
    (tree / "bin/bash").unlink(missing_ok=True)
    shutil.copy(shutil.which("bash"), tree / "bin/bash")

    (tree / "packages").mkdir()
    for package in packages:
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            source, target = Path(package.locate_file(name)), tree / "packages" / name
            if source.is_dir():
                shutil.copytree(source, target, ignore=unused, dirs_exist_ok=True)
            else:
                shutil.copy2(source, target)

    programs = [python, tree / "bin/bash", *tree.rglob("*.so")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", linked)):
        if not library.startswith(str(tree)):
            shutil.copy(library, place(os.path.normpath(library)))
    # A dry run leaves the bytecode that every job would otherwise compile afresh.
    dry_run = ("-m", "snakemake", "--dry-run", "--workflow-profile", "none", "--snakefile", EXAMPLE / "Snakefile")
    host.run(sys.executable, *dry_run, env={"PYTHONPATH": f"{tree}/packages", "PYTHONDONTWRITEBYTECODE": ""}, cwd=tree)
    host.run("chmod", "-R", "a+rX", tree)


@pytest.fixture(scope="session")
def job_image(sandbox, docker_image):
    packages = distributions("snakemake", "snakemake-storage-plugin-s3")
    versions = sorted(f"{each.name}=={each.version}" for each in packages)
    contents = [sys.version, sys.base_prefix, inspect.getsource(write_job_tree), versions]
    name = f"snakemake:{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"
    home = host.cache_directory() / "images" / name.replace(":", "-")
    with host.unless_cached(home) as missing:
        if missing:
            write_job_tree(home / "tree", packages)
    with host.unless_cached(sandbox.directory / "registry" / name) as missing:
        if missing:
            images.push(home / "tree", name, sandbox.engine, ["ENV PYTHONPATH=/packages"])
    return f"{sandbox.engine.registry}/{name}"


class Workflow:
    """A copy of the example, with a bucket of its own for the files and the runs."""

    def __init__(self, directory, s3, bucket, image):
        self.directory, self.s3, self.bucket, self.image = directory, s3, bucket, image
        shutil.copytree(EXAMPLE, directory, ignore=shutil.ignore_patterns(".snakemake"))

    def write(self, snakefile):
        (self.directory / "Snakefile").write_text(snakefile)

    def start(self, *args):
        where = ["--container-image", self.image, "--default-storage-prefix", f"s3://{self.bucket}/files"]
        command = [sys.executable, "-m", "snakemake", *where, *args]
        return subprocess.Popen(
            command,
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` has it ignored
        )

    def run(self, *args):
        """The exit code, all that was printed, and the name of the shim's run."""
        return self.finish(self.start(*args))

    def finish(self, process):
        try:
            printed, _ = process.communicate(timeout=280)
        finally:
            process.kill()
        print(printed)
        return process.returncode, printed, re.search(r"shim status ([\w-]+)", printed)[1]

    def objects(self, prefix=""):
        listed = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", ())
        return {each["Key"].removeprefix(prefix): self.read(each["Key"]) for each in listed}

    def read(self, key):
        body = self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        return gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body


@pytest.fixture
def workflow(tmp_path, s3, bucket, job_image, monkeypatch):
    monkeypatch.setenv("SHIM_ROOT", f"s3://{bucket}/runs")
    monkeypatch.setenv("SHIM_RUNTIME", "docker")
    return Workflow(tmp_path / "workflow", s3, bucket, job_image)


def states(cli, run):
    """By task, less the job's id at the end of its name."""
    statuses = map(json.loads, cli("status", run, "--json").stdout.splitlines())
    return {re.sub(r"-\d+(?=(\.\d+)?$)", "", status["task"]): status["state"] for status in statuses}


def ads(bucket, run):
    """Each of the run's jobs as text, from the queue and the history."""
    tag = hashlib.sha256(f"s3://{bucket}/runs/{run}/".encode()).hexdigest()[:16]
    found = (host.run(tool, "-long", "-constraint", f'ShimRun == "{tag}"') for tool in ("condor_q", "condor_history"))
    return {re.search(r"GlobalJobId = (.*)", ad)[1]: ad for text in found for ad in text.split("\n\n") if ad.strip()}


def test_a_failed_sample_blocks_the_gather_and_the_rerun_submits_only_what_is_missing(workflow, cli, monkeypatch):
    # The storage plugin is given keys of its own, as its manual says, and the workflow a variable with a plain name.
    monkeypatch.setenv("SNAKEMAKE_STORAGE_S3_ACCESS_KEY", os.environ["AWS_ACCESS_KEY_ID"])
    monkeypatch.setenv("SNAKEMAKE_STORAGE_S3_SECRET_KEY", os.environ["AWS_SECRET_ACCESS_KEY"])
    monkeypatch.setenv("LICENCE", f"canary-{secrets.token_hex(8)}")
    flags = ["--envvars", "LICENCE", "--storage-s3-endpoint-url", os.environ["AWS_ENDPOINT_URL"]]

    code, printed, first = workflow.run(*flags, "--config", "broken=S2")
    assert code == 1
    assert re.findall(r"^ +\| (.*)", printed, re.M) == ["sample S2 is broken", "returned non-zero exit status 3."]
    assert states(cli, first) == {"split-S1": "succeeded", "split-S2": "failed", "split-S3": "succeeded"}
    assert len(workflow.objects(f"runs/{first}/.shim/submission.")) == 1
    assert workflow.read("files/words/S1/fish.txt") == b"fish\nfish\n"
    assert "summary.tsv" not in workflow.objects("files/")

    code, printed_again, second = workflow.run(*flags)
    assert code == 0
    assert states(cli, second) == {"split-S2": "succeeded", "gather": "succeeded"}
    assert workflow.read("files/summary.tsv") == b"S1\t4\nS2\t2\nS3\t6\n"
    assert all("/." in key for key in workflow.objects("runs/")), "a work directory holds more than markers"

    jobs = ads(workflow.bucket, first) | ads(workflow.bucket, second)
    assert len(jobs) == 5
    seen = "\n".join([printed, printed_again, *jobs.values(), repr(workflow.objects())])
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "LICENCE"):
        assert os.environ[name] not in seen, name


RULES = """
envvars: "LICENCE"

rule all:
    input: "sized.txt", "second.txt", "huge.txt", "bare.txt", "logged.txt"

rule sized:
    output: "sized.txt"
    threads: 2
    resources:
        mem_mb=640, disk_mb=1500, runtime="1h", submit_priority=7, classad_Project='a "b"'
    shell: "echo $LICENCE >{output}"

rule first:
    output: temp("first.txt")
    group: "pair"
    shell: "echo one >{output}"

rule second:
    input: "first.txt"
    output: "second.txt"
    group: "pair"
    shell: "cat {input} {input} >{output}"

rule logged:
    output: "logged.txt"
    log: "logged.log"
    shell: "echo part >{output}; echo $((6 * 7)) went wrong >{log}; false"

rule huge:
    output: "huge.txt"
    resources: mem_mb=900_000_000
    shell: "touch {output}"

rule bare:
    output: "bare.txt"
    resources: container_image=config["bare"]
    shell: "touch {output}"
"""


def test_each_rule_has_its_own_resources_keys_and_image(workflow, docker_image, monkeypatch):
    monkeypatch.setenv("LICENCE", "granted")
    workflow.write(RULES)
    code, printed, run = workflow.run("--config", f"bare={docker_image}")
    assert code == 1
    stored = {"sized.txt": b"granted\n", "second.txt": b"one\none\n", "logged.log": b"42 went wrong\n"}
    assert workflow.objects("files/") == stored
    assert "| 42 went wrong" in printed
    assert re.search(r"Error in rule huge:\n.*Not submitted", printed)
    assert re.search(r"Error in rule bare:\n.*Exited 127.*\n.*image needs `python`", printed)
    (sized,) = (ad for ad in ads(workflow.bucket, run).values() if "\nProject = " in ad)
    assert {"RequestCpus = 2", "JobPrio = 7", r'Project = "a \"b\""'} <= set(sized.splitlines())
    assert re.search(r"^RequestMemory = .*\b640\b", sized, re.M)


def test_an_interrupt_cancels_the_jobs(workflow, cli):
    workflow.write('rule nap:\n    output: "never.txt"\n    shell: "sleep 600"')
    process = workflow.start()
    while process.poll() is None and not any(key.endswith(".command.begin") for key in workflow.objects("runs/")):
        time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    code, _, run = workflow.finish(process)
    assert code == 1
    assert states(cli, run) == {"nap": "cancelled"}
    (job,) = ads(workflow.bucket, run).values()
    assert "JobStatus = 3" in job.splitlines()
