"""Coming back to one's runs: which there are, what made a file, and completing their names."""

import getpass
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import shim
from shim.formats import JobView, Phase
from shim.supervisor import mail
from tests.support.condor import parsed


def test_a_bare_status_lists_ones_own_runs_those_under_way_first(submit, execute, scheduler, cli, monkeypatch):
    assert "You have no run here" in cli("status").stderr
    submit("true", run="slow")
    submit("true", run="died")
    scheduler.leave((scheduler.submitted[-1].token, 0), JobView(Phase.ENDED, reason="Gone."))
    for number in range(4):
        execute("exit 3" if number == 3 else "true", run=f"r{number}")
    with monkeypatch.context() as patch:
        patch.setattr(getpass, "getuser", lambda: "other")
        submit("true", run="theirs")
    runs = parsed(cli("status", "--json"))
    assert [(run["run"], run["under_way"]) for run in runs[:2]] == [("slow", True), ("r3", False)]
    assert [run["run"] for run in runs[2:]] == ["r2", "r1", "r0", "died"]
    assert runs[1]["next"] == "`shim why r3/task`, then `shim retry r3`"
    execute("true", run="r4")
    listed = cli("status")
    assert "r4" in listed.stdout
    assert "died" not in listed.stdout
    assert not scheduler.submitted[-1].directory.exists(), "an ended run's keys are still on the disk"
    assert "Next: `shim wait slow`" in listed.stderr


@pytest.fixture
def made(pool):
    pool.write(a="1\n", b="1\n2\n")
    pool.complete()
    assert pool.cli("fetch", "r").returncode == 0
    return pool


def test_a_fetched_file_names_its_task_and_says_if_it_was_changed(made, cli, tmp_path, monkeypatch):
    said = cli("show", "r/align.b/out").stdout
    assert said.startswith("r/align.b/out was made by r/align.b, and has not been changed since.\n")
    assert all(part in said for part in ("./tool ref/g in", "unused:1", f"from {made.store.url}in/b"))

    shutil.copy("r/align.b/out", "copy")
    assert "has the content of a file that r/align.b made" in cli("show", "copy").stdout
    (tmp_path / "r/align.b/out").write_text("edited")
    monkeypatch.chdir("r/align.b")
    [facts] = parsed(cli("show", "out", "--json"))
    assert (facts["task"], facts["changed"]) == ("align.b", True)
    assert shim.Executor().show("out") == facts


def test_a_file_of_an_earlier_attempt_shows_what_ran_then(made, cli):
    before = parsed(cli("show", "r/align.b/out", "--json"))[0]["inputs"]
    made.write(a="1\n", b="other\n")
    made.complete()
    [facts] = parsed(cli("show", "r/align.b/out", "--json"))
    assert (facts["is_latest"], facts["changed"], facts["inputs"]) == (False, False, before)
    cli("clean", "r")
    assert "was made by r/align.b" in (said := cli("show", "r/align.b/out").stdout)
    assert "has been cleaned" in said


def test_an_object_names_the_task_whose_bytes_it_has(store, execute, cli):
    for name in ("first", "second"):
        execute(f"printf {name:6} >f", outputs=[f"f={store.url}final/"], run=name)
    assert "was made by second/task, and has not" in cli("show", f"{store.url}final/f").stdout
    store.put("final/f", "edited")
    assert "was made by second/task, and has been changed" in cli("show", f"{store.url}final/f").stdout


def test_what_no_task_made_is_one_clear_error(made, cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    problems = {
        "notes": "is no output that was fetched",
        "./missing": "is no file",
        f"{made.store.url}in/a": "It is an input",
        f"{made.store.url}in/": "There is no object",
        "s3://": "s3://",
    }
    for subject, problem in problems.items():
        done = cli("show", subject)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
        assert problem in done.stderr
    assert cli("show", "r/align.a").stdout.startswith("r/align.a: succeeded"), "a directory has that path too"


def completed(line, **variables):
    """By the real bash, with the script that the manual has it load."""
    script = f"""eval "$(_SHIM_COMPLETE=bash_source shim)"; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _shim_completion shim; printf '%s\\n' "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", **variables}  # noqa: PTH120
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout.strip().splitlines()


def test_the_shell_completes_runs_steps_and_tasks(pool, submit):
    pool.write(a="1\n", b="2\n")
    pool.submit()
    submit("true", run="odd", name="a $(b)")
    pool.store.put("runs/o$(x)/file", "")
    assert completed("shim clean o") == ["odd"]
    assert completed("shim why ''") == ["odd", "r"]
    assert completed("shim logs r/al") == ["r/align", "r/align.a", "r/align.b"]
    assert completed("shim fetch odd/") == ["odd/a' $(b)'"]
    assert completed("shim status o", SHIM_ROOT="") == []


@pytest.fixture
def troubled(pool):
    pool.write(a="1\n", b="bad\n", c="bad\n")
    pool.complete()
    return shim.Executor().open("r")


def test_the_mail_says_what_failed_why_and_what_to_type(troubled):
    first, steps, trouble, last = mail.of_a_run(troubled._tracker, 0)
    assert first.startswith("r ended after ")
    assert first.endswith(": 3 done, 2 failed (align.b, align.c), 3 blocked.")
    assert steps.splitlines()[:2] == ["index 1/1", "align 1/3, 2 failed"]
    assert "Exited 3." in trouble
    assert "The same goes for align.c." in trouble
    assert last.startswith("Next: `shim why r/align.b`, then `shim retry r`")


@pytest.mark.parametrize("program", ["SENDMAIL", "MAIL"])
def test_mail_goes_through_the_schedds_program_and_no_line_is_a_command(program, tmp_path, monkeypatch):
    (mailer := tmp_path / "mailer").write_text(f'#!/bin/sh\n{{ echo "$@"; cat; }} >{tmp_path}/sent\n')
    monkeypatch.setitem(sys.modules, "htcondor2", SimpleNamespace(param={program: str(mailer)}))
    letter = mail.of_a_halt("r", "~!id", tmp_path / "log")
    assert not mail.send("me@example.org", letter), "the program cannot be run"
    mailer.chmod(0o755)
    assert mail.send("me@example.org", letter)
    words, _, text = (tmp_path / "sent").read_text().partition("\n")
    assert "me@example.org" in words + text
    assert "`shim wait r`" in text
    assert words == "-t -i" if program == "SENDMAIL" else "\n ~!id" in text


def test_an_engines_mail_has_its_last_words(tmp_path):
    (printed := tmp_path / "log").write_text("ERROR ~ Error executing process > 'ALIGN (S07)'\n")
    first, words, _ = mail.of_an_engine("nf", 90, 1, printed)
    assert first == "nf ended after 1m30s: its workflow failed, with status 1."
    assert "ALIGN (S07)" in words


def test_the_report_says_the_same(troubled):
    texts = troubled.stats("html")
    for part in ("3 done, 2 failed (align.b, align.c)", "What went wrong", "Exited 3.", "shim retry r"):
        assert part in texts
