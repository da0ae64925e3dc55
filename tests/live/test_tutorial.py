"""The tutorial's commands, on the real pool with a channel of Debian's bwa and samtools in bioconda's place."""

import csv
import re
import subprocess
from pathlib import Path

import pytest

from shim.sandbox import images
from tests.support.condor import parsed
from tests.support.packages import Channel, debian_program

REPOSITORY = Path(__file__).parents[2]
TUTORIAL = (REPOSITORY / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.M | re.S)


def test_the_tutorial_shows_the_example_which_is_short():
    example = (REPOSITORY / "examples/align/pipeline.yaml").read_text()
    assert example == blocks("yaml")[0]
    assert len(example.splitlines()) <= 14


@pytest.fixture
def own_bioconda(tmp_path, monkeypatch):
    channel, (tree, _) = Channel(tmp_path / "channels/bioconda"), images.debian_image(["bwa", "samtools"])
    for name in ("bwa", "samtools"):
        channel.add(name, files=debian_program(tree, name))
    (tmp_path / "condarc").write_text(f"custom_channels: {{bioconda: '{channel.path.parent.as_uri()}'}}")
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_tutorial_prints_what_it_shows(store, cli, own_bioconda, tmp_path):
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    done = subprocess.run(["sh", "-ec", "".join(["exec 2>&1\n", *blocks("sh")])], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert [line for block in blocks("text") for line in block.splitlines() if line not in done.stdout] == [], (
        done.stdout
    )
    attempts = {row["task"]: len(row["attempts"]) for row in parsed(cli("stats", "batch7", "--json"))}
    assert attempts == dict.fromkeys(["index", "report", *(f"align.S{n:02}" for n in range(1, 13))], 1) | {
        "align.S07": 2
    }
    home = tmp_path / "my-first-run"
    rows = list(csv.DictReader((home / "stats.csv").read_text().splitlines()))
    assert [(row["sample"], row["QC-passed reads.mapped"]) for row in rows] == [
        (f"S{n:02}", f"{n}00") for n in range(1, 13)
    ]
    assert all(words in (home / "report.html").read_text() for words in ("bwa index g.fa", "Which step reads which"))


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_readmes_examples_work(store, cli):
    [script] = re.findall(r"^```sh\n(.*?)^```", (REPOSITORY / "README.md").read_text(), re.M | re.S)
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert done.stdout.split() == ["1.0", "2.0", "3.0"], done.stderr
