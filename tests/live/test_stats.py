"""`shim stats` of a run on the pool."""

import csv
import io
import json
import secrets

# Holds about 40 MB in the shell itself, and leaves 3 MB on the disk.
WORK = """
held=$(head -c 40000000 /dev/zero | tr '\\0' x); sleep 2
head -c 3000000 /dev/zero >out; exit {{code}}
"""


def test_a_run_is_reported_in_every_form(cli, sandbox, tmp_path):
    name = f"stats-{secrets.token_hex(4)}"
    (tmp_path / "rows.csv").write_text("name,code\ngood,0\n=1+1,3\n")
    resources = ("--memory", "2G", "--disk", "4G", "--retries", "1")
    ran = cli("run", "--name", name, "--image", sandbox.image, "--each", "rows.csv", *resources, "--", "sh", "-c", WORK)
    assert ran.returncode == 1, ran.stderr

    text = cli("stats", name, "--html", "report.html").stdout
    assert "3 attempts at 2 tasks: 1 succeeded, 2 failed." in text
    assert "M / 2G" in text
    assert "M, disk: 1G" in text
    assert (tmp_path / "report.html").read_text().count("<svg") == 3
    assert cli("stats", f"{name}/=1+1").stdout.count("failed (exit 3)") == 2

    rows = list(csv.DictReader(io.StringIO(cli("stats", name, "--csv").stdout)))
    assert sorted((row["task"], row["attempt"]) for row in rows) == [("'=1+1", "1"), ("'=1+1", "2"), ("good", "1")]

    good, bad = map(json.loads, cli("stats", name, "--json").stdout.splitlines())
    assert (bad["task"], bad["state"], bad["exit_code"], len(bad["attempts"])) == ("=1+1", "failed", 3, 2)
    (attempt,) = good["attempts"]
    assert attempt["submitted"] <= attempt["started"] < attempt["ended"]
    assert attempt["run_seconds"] >= 2
    assert 40e6 <= attempt["peak_memory_bytes"] < attempt["suggested_memory_bytes"] < attempt["asked_memory_bytes"]
    assert 3e6 <= attempt["disk_bytes"] < 4e6

    unwritable = cli("stats", name, "--html", "no/such/report.html")
    assert (unwritable.returncode, unwritable.stdout) == (125, "")
    assert "Cannot write no/such/report.html" in unwritable.stderr


def test_a_run_that_has_not_started_has_nothing_to_report(cli, sandbox):
    name = f"stats-{secrets.token_hex(4)}"
    never = ("--submit-anyway", "--submit-key", "requirements=false")
    assert cli("run", "--detach", "--name", name, "--image", sandbox.image, *never, "--", "true").returncode == 0
    try:
        early = cli("stats", name)
    finally:
        cli("cancel", name)
    assert (early.returncode, early.stdout) == (0, "")
    assert f"shim wait {name}" in early.stderr
    assert "1 attempt at 1 task: 1 cancelled." in cli("stats", name).stdout
