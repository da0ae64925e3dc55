"""Nextflow itself, on the pool. With NEXTFLOW_REQUESTS=FILE, the requests that it sends are kept there."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shim.engines.nextflow import endpoint
from shim.sandbox import images
from tests.live.conftest import REPOSITORY
from tests.live.test_credentials import private_store  # noqa: F401 - a fixture
from tests.support.condor import condor, parsed
from tests.support.packages import Channel
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(not shutil.which("nextflow"), reason="nextflow is not on PATH"),
    pytest.mark.timeout(900),
]

FEATURES = '''
process SPLIT {
    tag "${name}"
    publishDir 'published', mode: 'copy'
    input: val name
    output:
    path "${name} parts", emit: directory
    path '*.txt', emit: glob
    script:
    """
    mkdir '${name} parts'; greet.sh ${name} >'${name} parts/a'; echo 1 >${name}1.txt; echo 2 >${name}2.txt
    """
}

process HUNGRY {
    memory { 128.MB * task.attempt * task.attempt }
    errorStrategy { task.exitStatus == 137 ? 'retry' : 'terminate' }
    output: stdout
    script: "head -c 250m /dev/zero | tail >/dev/null; echo fed at ${task.attempt}"
}

process GATHER {
    input:
    path directories
    path files
    output: stdout
    script: "cat *parts/a *.txt | tr '\\\\n' ' '"
}

workflow {
    SPLIT(channel.of('x', 'y'))
    GATHER(SPLIT.out.directory.collect(), SPLIT.out.glob.collect()).view()
    HUNGRY().view()
}
'''
WAITER = """
process WAIT {
    output: stdout
    script: "until aws s3 ls ${params.gate}; do sleep 1; done; echo passed"
}
workflow { WAIT().view() }
"""


@pytest.fixture(autouse=True)
def _a_line_for_each_task(monkeypatch):
    monkeypatch.setenv("NXF_ANSI_LOG", "false")


@pytest.fixture
def image(sandbox, docker_image):
    return images.with_packages(sandbox, ["procps"])


def words_for(run, image, pipeline, *more):
    return ["nextflow", "--name", run.name, "run", str(pipeline), f"-process.container={image}", *more]


def start(words):
    command = [sys.executable, "-m", "shim", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_the_example_scatters_and_gathers_and_a_resume_runs_nothing(run, image, cli, capfd, monkeypatch, store):
    sent, verify = [], endpoint.verify
    monkeypatch.setattr(endpoint, "verify", lambda *given: sent.append((given[1], given[3])) or verify(*given))
    words = words_for(run, image, REPOSITORY / "examples/nextflow")
    assert (cli(*words).returncode, "11 words" in capfd.readouterr().out) == (0, True)
    assert [line.split()[:2] for line in run.ask("stats").stdout.splitlines()[1:3]] == [["COUNT", "2"], ["TOTAL", "1"]]
    if kept := os.environ.get("NEXTFLOW_REQUESTS"):
        text = json.dumps([{"path": path, "body": json.loads(body)} for path, body in dict.fromkeys(sent)], indent=1)
        for own, plain in {store.name: "bucket", run.name: "run", image.partition("/")[0]: "127.0.0.1:9"}.items():
            text = text.replace(own, plain)
        Path(kept).write_text(f"{text}\n")
    sent.clear()
    assert (cli(*words, "-resume").returncode, capfd.readouterr().out.count("Cached process"), sent) == (0, 3, [])


def test_bin_directories_globs_publishing_reports_and_a_retry_for_memory(run, image, tmp_path):
    (tmp_path / "main.nf").write_text(FEATURES)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/greet.sh").write_text('#!/bin/sh\necho "hello-$1"')
    (tmp_path / "bin/greet.sh").chmod(0o755)
    process = start(words_for(run, image, "main.nf", "-with-trace", "trace.txt", "-with-report", "report.html"))
    printed, _ = process.communicate()
    assert (process.returncode, "hello-x hello-y 1 2 1 2" in printed, "fed at 2" in printed) == (0, True, True), printed
    assert (tmp_path / "published/y parts/a").read_text() == "hello-y\n"
    trace = [line.split("\t") for line in (tmp_path / "trace.txt").read_text().splitlines()[1:]]
    assert sorted((row[3].split()[0], row[5]) for row in trace if "HUNGRY" in row[3]) == [
        ("HUNGRY", "0"),
        ("HUNGRY", "137"),
    ]
    assert (
        all(row[2].startswith(f"{run.name}/") for row in trace),
        "GATHER" in (tmp_path / "report.html").read_text(),
    ) == (True, True)


def test_an_eviction_goes_unseen_and_ctrl_c_cancels(run, image, store, tmp_path):
    (tmp_path / "main.nf").write_text(WAITER)
    words = words_for(run, image, "main.nf", "--gate", f"{store.url}gate")

    def starts():
        return len({key.split("/")[-2] for key in store.keys("runs/nextflow-work/") if key.endswith("/progress.json")})

    first = start(words)
    eventually(starts, 300)
    first.send_signal(signal.SIGINT)
    first.communicate()
    run.until_gone()
    assert (first.returncode != 0, run.status()["state"]) == (True, "cancelled")
    second = start([*words, "-resume"])
    eventually(lambda: starts() == 2, 300)
    condor("vacate_job", *run.constraint)
    eventually(lambda: starts() == 3)
    store.put("gate")
    printed, _ = second.communicate()
    assert (second.returncode, "passed" in printed, "ERROR" in printed) == (0, True, False), printed
    assert [status["state"] for status in parsed(run.ask("status", "--json"))] == ["succeeded"]


SECRETIVE = """
process TELL {
    secret 'TOK'
    output: stdout
    script: 'set -x; echo "got ${#TOK}"; : "$TOK"'
}
workflow { TELL().view() }
"""


def test_a_process_gets_its_secret_or_the_run_stops(run, image, store, tmp_path, monkeypatch):
    (pipeline := tmp_path / "main.nf").write_text(SECRETIVE)
    monkeypatch.setenv("TOK", "canary-value")
    command, *rest = words_for(run, image, pipeline)
    stopped = start([command, *rest])
    assert ("shim nextflow --secret TOK run" in stopped.communicate()[0], stopped.returncode) == (True, 1)
    assert "got 12" in start([command, "--secret", "TOK", *rest]).communicate()[0]
    assert [key for key in store.keys() if b"canary" in store.get(key)] == []


def finish(words, **env):
    """What a run through the shim prints, if it succeeds."""
    command = [sys.executable, "-m", "shim", *words]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_locally(pipeline, *more):
    (here := Path("local")).mkdir()
    (here / "nextflow.config").write_text("process { withName: '.*' { array = 0 } }")  # that executor refuses them
    done = subprocess.run(["nextflow", "run", pipeline, *more], cwd=here, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return tree(here / "results")


def tree(top):
    return {str(path.relative_to(top)): path.read_text() if path.is_file() else None for path in top.rglob("*")}


def jobs_of(run):
    run.until_gone()
    return len(run.ads("history"))


@pytest.mark.long
@pytest.mark.parametrize("parser", ["v1", "v2"])
def test_published_shapes_give_the_local_executors_files(run, image, tmp_path, monkeypatch, parser):
    monkeypatch.setenv("NXF_SYNTAX_PARSER", parser)
    pipeline = shutil.copytree(REPOSITORY / "tests/data/nextflow/shapes", tmp_path / "shapes")
    (pipeline / "assets/kit/empty").mkdir()  # Git keeps neither
    (pipeline / "assets/kit/link").symlink_to("notes.txt")
    expected = run_locally(pipeline, "--scratch", tmp_path / "scratch")
    assert expected["index/nothing"] is None

    words = words_for(run, image, pipeline, "-with-trace", "trace.txt")
    finish(words)
    assert tree(tmp_path / "results") == expected
    assert jobs_of(run) == 12  # one of them a retry
    ids = [line.split("\t")[2] for line in Path("trace.txt").read_text().splitlines()[1:]]
    assert sorted(ids) == sorted(f"{run.name}/{each['task']}" for each in parsed(run.ask("status", "--json")))

    shutil.rmtree("results")
    assert finish([*words[:-2], "-resume"]).count("Cached process") == 11
    assert tree(tmp_path / "results") == expected
    assert jobs_of(run) == 12


@pytest.mark.parametrize("parser", ["v1", "v2"])
def test_a_config_that_names_the_executor_itself_keeps_a_modules_binaries(run, image, tmp_path, monkeypatch, parser):
    monkeypatch.setenv("NXF_SYNTAX_PARSER", parser)
    files = {
        "main.nf": "include { WHO } from './who/main.nf'\nworkflow { WHO().view() }",
        "who/main.nf": "process WHO {\n output: stdout\n script: 'whose'\n}",
        "who/resources/usr/bin/whose": "#!/bin/sh\necho of the module",
        "bin/whose": "#!/bin/sh\necho of the project",
        "nextflow.config": "nextflow.enable.moduleBinaries = true",
        "own.config": "process.executor = 'awsbatch'",
        "blinding.config": "aws.batch.platformType = 'ec2'",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
        (tmp_path / name).chmod(0o755)
    assert "of the module" in finish(words_for(run, image, "main.nf", "-c", "own.config"))
    refused = start(words_for(run, image, "main.nf", "-c", "blinding.config"))
    assert ("Leave aws.batch.platformType out" in refused.communicate()[0], refused.returncode) == (True, 1)


PACKAGED = """
process FROM_A_FILE {
    conda "${moduleDir}/environment.yml"
    container '127.0.0.1:9/unused'
    publishDir 'results', mode: 'copy'
    output: path 'file.txt'
    script: 'plain >file.txt'
}

process FROM_SPECS {
    conda "other=${version} plain"
    publishDir 'results', mode: 'copy'
    input: val version
    output: path '*.txt'
    script: "other >${version}.txt"
}

process IN_AN_ARRAY {
    conda 'other=1 plain'
    array 2
    publishDir 'results', mode: 'copy'
    input: val name
    output: path '*.txt'
    script: "other >${name}.txt"
}

workflow {
    FROM_A_FILE()
    FROM_SPECS(channel.of(1, 2))
    IN_AN_ARRAY(channel.of('a', 'b'))
}
"""


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("micromamba"), reason="the local executor needs micromamba")
def test_conda_directives_give_the_local_executors_files(run, store, tmp_path, runtime, monkeypatch):
    channel = Channel(tmp_path / "channel")
    for name, version in [("plain", "1"), ("plain", "2"), ("other", "1"), ("other", "2")]:
        channel.add(name, version)
    (tmp_path / "condarc").write_text(f"channels: [{channel.url}]")
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "mamba"))
    monkeypatch.setenv("SHIM_RUNTIME", runtime)
    (pipeline := tmp_path / "main.nf").write_text(PACKAGED)
    profile = f"conda.enabled = true; conda.useMicromamba = true; conda.channels = ['{channel.url}']"
    (tmp_path / "nextflow.config").write_text(f"executor.pollInterval = '1s'\nprofiles {{ conda {{ {profile} }} }}")
    (tmp_path / "environment.yml").write_text(f"channels: ['{channel.url}']\ndependencies: [plain=1]")
    expected = run_locally(pipeline, "-profile", "conda")

    words = ["nextflow", "--name", run.name, "run", "main.nf", "-profile", "conda"]
    finish([*words, "-with-trace"])
    assert tree(tmp_path / "results") == expected
    software = store.keys("runs/.shim/software/")
    assert finish([*words, "-resume"]).count("Cached process") == 5
    assert jobs_of(run) == 5
    assert store.keys("runs/.shim/software/") == software

    (tmp_path / "environment.yml").write_text(f"channels: ['{channel.url}']\ndependencies: [plain=2]")
    assert finish([*words, "-resume"]).count("Cached process") == 4
    assert (tmp_path / "results/file.txt").read_text() == "plain 2\n"


@pytest.mark.long
def test_files_go_to_and_from_a_store_with_a_private_ca(run, image, private_store):  # noqa: F811
    endpoint, ca = private_store
    words = words_for(run, image, REPOSITORY / "examples/nextflow")
    assert "11 words" in finish(words, AWS_ENDPOINT_URL=endpoint, AWS_CA_BUNDLE=str(ca))


ARRAY = """
process WAIT {
    array 2
    input: val number
    script: "sleep 600"
}
workflow { WAIT(channel.of(1, 2)) }
"""


@pytest.mark.long
def test_ctrl_c_cancels_an_array(run, image, store, tmp_path):
    (tmp_path / "main.nf").write_text(ARRAY)
    process = start(words_for(run, image, "main.nf"))
    eventually(lambda: process.poll() is not None or [ad["JobStatus"] for ad in run.ads()] == [2, 2], 300)
    process.send_signal(signal.SIGINT)
    printed, _ = process.communicate()
    run.until_gone()
    assert [each["state"] for each in parsed(run.ask("status", "--json"))] == ["cancelled"] * 2, printed
