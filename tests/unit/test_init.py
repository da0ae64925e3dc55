"""`shim init`"""

import tomllib
from pathlib import Path

import pytest

from shim.settings import CONF, load_settings, user_file
from tests.support.command import run_shim

PROJECT = Path("shim.toml")


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*args):
    return run_shim(["init", *args])


def test_it_writes_the_example_and_none_of_the_callers_keys(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    done = init()
    assert (done.returncode, done.stdout) == (0, "")
    assert "set root" in done.stderr
    assert PROJECT.read_text() == (CONF / "shim.toml").read_text()


def test_options_fill_in_values():
    values = {"root": 's3://bucket/läufe "1"', "endpoint": "http://127.0.0.1:9", "profile": "chtc"}
    assert init(*(f"--{name}={value}" for name, value in values.items())).returncode == 0
    assert tomllib.loads(PROJECT.read_text()) == values
    assert load_settings().root == 's3://bucket/läufe "1"/'


def test_the_users_file_applies_in_any_directory(tmp_path_factory, monkeypatch):
    Path("lab.toml").write_text('schedd = "lab"')
    assert init("--user", "--profile", "lab.toml").returncode == 0
    assert user_file().exists()
    assert not PROJECT.exists()
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert load_settings().schedd == "lab"


def test_only_force_replaces_a_file_even_a_broken_one():
    PROJECT.write_text("not toml")
    done = init()
    assert (done.returncode, PROJECT.read_text()) == (125, "not toml")
    assert "--force" in done.stderr
    assert init("--force", "--root", "s3://bucket/runs").returncode == 0
    assert load_settings().root == "s3://bucket/runs/"


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--root=/data/runs", "s3://bucket/path"),
        ("--endpoint=http://me:hunter2@127.0.0.1:9", "with no keys in it"),
        ("--profile=chtk", "Did you mean 'chtc'?"),
    ],
)
def test_a_bad_value_writes_nothing(option, expected):
    done = init(option)
    assert done.returncode == 125
    assert expected in done.stderr
    assert "hunter2" not in done.stderr
    assert not PROJECT.exists()


def test_a_path_that_cannot_be_written_is_one_line():
    PROJECT.mkdir()
    done = init("--force")
    assert done.returncode == 125
    assert done.stderr.startswith("shim: Cannot write shim.toml")
    assert done.stderr.count("\n") == 1
