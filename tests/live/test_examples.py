"""The examples of today's manual work, and those of each release's still do.

Their images and buckets are replaced, and nothing else is. A `console` block shows what cannot run here.
"""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from shim.sandbox import host, images
from shim.software.tools import unless_cached

RELEASES = {
    path.name.partition(".")[0]: json.loads(path.read_text())
    for path in sorted((Path(__file__).parents[1] / "data/releases").glob("*.examples.json"))
}
LAST_RELEASE = "de75802"
LONG_PAGES = ("tutorial", "runs", "pipelines", "docker")
NOT_RUN_HERE = {
    "nextflow": "test_nextflow.py and test_real_nextflow.py have its commands",
    "snakemake": "test_snakemake.py has its rules",
    "sandbox": "test_sandbox.py and test_unkind.py have its commands",
    "images": "test_any_image.py has its commands",
    "functions": "test_functions.py has its program",
    "faults": "it has only make targets",
    "speed": "it has only make targets",
}
# What installs, what needs the internet, and what a terminal shows.
SKIPPED_LINE = re.compile(r"^(make |pip |eval |docker |shim sandbox |shim doctor|.*(osdf://|/fusion/)).*\n", re.M)
IMAGE_NAME = re.compile(r"\$\(shim sandbox image .*\)|\$SHIM_SANDBOX_IMAGE|(?<![$\w])IMAGE(?!=)|alpine:3|example/bio:1")
PROGRAMS = {
    "entry": "echo entered",
    "align": "mkdir out; touch out/a.bam",
    "bwa": 'touch g.fa.bwt; echo "$@"',
    "samtools": """case $1 in sort) cat >"$3" ;; flagstat) echo '{"mapped": 1}' ;; *) wc -l ;; esac""",
    "train": """
        [ "$1" != --depth ] || exec echo '{"loss": 1}'
        [ $# != 2 ] || [ ! -e state/n ] || exec touch model.bin
        [ -e state/n ] || { date >state/n; exit 85; }
        sleep 600""",
}
# The files that a page takes for granted. A detached run is waited for, as its reader would.
COMMON = """
latest() { command shim list | awk 'END { print $1 }'; }
shim() { command shim "$@" && case "$*" in *--detach*) command shim wait "$(latest)" ;; esac; }
printf 'sample,reads\\nS07,in.txt\\n' >samples.csv; echo a >in.txt; echo a >notes.txt; echo reads.fq >files.txt
"""
PRELUDES = {
    "runs": "printf 'image: IMAGE\\nscript: touch {{sample}}.bam\\n' >align.yaml\n"
    "shim run --name batch7 align.yaml --each samples.csv",
    "local": """shim run --name batch7 --each samples.csv --image IMAGE -- false || :
        shim() { command shim "$@" || [ $? = 1 ]; }""",
    "checkpoints": """
        trap 'command shim cancel model' EXIT
        shim() {
            [ "$1" != run ] || set -- run --detach --backend local "${@:2}"
            for _ in $(seq 60); do command shim "$@" && return; sleep 1; done; false
        }""",
    "tutorial": f"ln -s {Path(__file__).parents[2]}/examples examples",
}
TODAYS_PRELUDES = {
    "runs": "printf 'image: IMAGE\\nscript: touch {{sample}}.txt\\n' >count.yaml",
    "software": "echo six >requirements.txt; echo import six >train.py",
}
FILES = {"pipelines": "pipeline.yaml", "tasks": "align.yaml", "tutorial": "shown.yaml"}


def pages():
    seen = []
    for release, manual in reversed(RELEASES.items()):
        for page, blocks in manual.items():
            if page not in NOT_RUN_HERE and blocks not in seen:
                seen.append(blocks)
                # The last release has much of what the others show.
                marks = [pytest.mark.long] if page in LONG_PAGES or release != LAST_RELEASE else []
                yield pytest.param(page, blocks, id=f"{release}-{page}", marks=marks)


def todays_pages():
    """test_tutorial.py has the tutorial. Two pages build an environment, which takes long."""
    for path in sorted((Path(__file__).parents[2] / "docs").glob("*.md")):
        blocks = re.findall(r"^```(sh|python|yaml|toml)\n(.*?)^```", path.read_text(), re.M | re.S)
        if blocks and path.stem != "tutorial":
            marks = [pytest.mark.long] if path.stem in ("software", "python") else []
            yield pytest.param(path.stem, blocks, id=path.stem, marks=marks)


@pytest.fixture(scope="session")
def stand_in(sandbox, docker_image):
    """An image with a stand-in for each program that the examples run."""
    with unless_cached(home := sandbox.directory / "registry/stand-in") as missing:
        if missing:
            host.run("cp", "-a", sandbox.directory / "busybox", home / "tree")
            for name, text in PROGRAMS.items():
                (home / "tree/bin" / name).write_text(f"#!/bin/sh\n{text}\n")
                (home / "tree/bin" / name).chmod(0o755)
            images.push(home / "tree", "stand-in:1", sandbox.engine, ['ENTRYPOINT ["entry"]'])
    return f"{sandbox.engine.registry}/stand-in:1"


@pytest.mark.parametrize(("page", "blocks"), list(pages()))
def test_the_examples_of_a_released_page_work(page, blocks, run_examples):
    run_examples(blocks, PRELUDES.get(page, ""), FILES.get(page))


@pytest.mark.parametrize(("page", "blocks"), list(todays_pages()))
def test_the_examples_of_todays_page_work(page, blocks, run_examples):
    run_examples(blocks, TODAYS_PRELUDES.get(page, ""))


@pytest.fixture
def run_examples(store, stand_in, tmp_path, monkeypatch):
    return partial(_run_examples, store, stand_in, tmp_path, monkeypatch)


def _run_examples(store, stand_in, tmp_path, monkeypatch, blocks, prelude, task_file=None):
    def adapted(text):
        text = re.sub(r"s3://(?=\w)", store.url, IMAGE_NAME.sub(stand_in, SKIPPED_LINE.sub("", text)))
        return text.replace(" --notify me@example.org", "").replace("NAME", store.name)

    for key in ("refs/g.fa", "refs/hg38/g.fa", "data/reads.fq", "work/ab/cdef/job.sh"):
        store.put(key, "echo done\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHIM_BACKEND", "local")
    monkeypatch.setenv("SHIM_SANDBOX_IMAGE", stand_in)
    script = [adapted(COMMON + prelude)]
    for number, (language, text) in enumerate(blocks):
        if language == "sh":
            script.append(adapted(text))
        elif language == "python":
            program = adapted(text)
            (tmp_path / f"{number}.py").write_text(f"import shim\n{program}")
            script.append(f"{sys.executable} {number}.py {stand_in} {store.url}work/ab/cdef")
        elif language == "yaml":
            (tmp_path / (task_file or re.search(r"shim run (\S+)", text)[1])).write_text(adapted(text))
            script += re.findall(r"^#.*(shim run .*)", text, re.M)
        else:
            (tmp_path / f"{number}.toml").write_text(text)
            script.append(f"(mkdir {number}; cd {number}; cp ../{number}.toml shim.toml; shim list)")
    done = subprocess.run(["bash", "-exc", "\n".join(script)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
