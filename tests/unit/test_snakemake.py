"""The Snakemake plugin, as far as it can be tried without a pool."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from shim import InvalidInputError
from shim.engines.snakemake import tasks
from shim.task.units import MIB


def job(*, wildcards=None, attempt=1, **resources):
    return SimpleNamespace(
        name="count",
        jobid=4,
        attempt=attempt,
        threads=3,
        wildcards_dict=wildcards or {},
        resources=resources,
        is_group=lambda: False,
    )


def task_of(job, command, image, variables):
    return tasks.task_of(job, tasks.nested_fields(job, command, image, []), variables)


def python(*args, cwd):
    return subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)


def test_snakemake_finds_the_plugin_and_loads_little_for_it(tmp_path):
    script = """
import sys
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
assert ExecutorPluginRegistry().is_installed("shim")
print(*(name for name in sys.modules if name.startswith("shim.") and not name.startswith("shim.engines")))
"""
    found = python("-c", script, cwd=tmp_path)
    assert (found.returncode, found.stdout) == (0, "\n"), found.stderr


def test_resources_become_the_request():
    task = task_of(job(mem_mb=2000, disk_mb=300, runtime=90, gpu=2, tmpdir="/tmp"), "true", "jobs:1", {})
    assert (task.cpus, task.memory, task.disk, task.time, task.gpus) == (3, 2000 * MIB, 300 * MIB, 5400, 2)
    assert (task.image, dict(task.submit)) == ("docker://jobs:1", {})


def test_a_resource_that_is_unset_or_zero_takes_the_default():
    task = task_of(job(mem_mb=0, disk_mb=None, gpu=None), "true", "jobs:1", {})
    assert (task.memory, task.disk, task.time, task.gpus) == (None, None, None, 0)


def test_a_rule_has_its_own_image_and_keys():
    resources = {"container_image": "other:2", "submit_requirements": "HasAvx", "classad_Lab": "a b", "classad_N": 2}
    task = task_of(job(**resources), "true", "jobs:1", {})
    assert task.image == "docker://other:2"
    assert dict(task.submit) == {"requirements": "HasAvx", "+Lab": '"a b"', "+N": "2"}


def test_a_key_that_the_shim_sets_is_refused():
    with pytest.raises(InvalidInputError, match="the shim sets getenv itself"):
        task_of(job(submit_getenv="true"), "true", "jobs:1", {})


@pytest.mark.parametrize(
    ("wildcards", "attempt", "name"),
    [
        ({}, 1, "count-4"),
        ({"sample": "S1", "lane": "2"}, 3, "count-S1-2-4.3"),
        ({"path": "a/b c\\*"}, 1, "count-a_b_c_-4"),
        ({"long": "x" * 500}, 1, f"count-{'x' * 94}-4"),
    ],
)
def test_any_wildcards_give_a_valid_name(wildcards, attempt, name):
    assert task_of(job(wildcards=wildcards, attempt=attempt), "true", "jobs:1", {}).name == name


def test_no_variable_but_the_stores_address_is_stored():
    secret = {"SNAKEMAKE_STORAGE_S3_SECRET_KEY": "canary-1", "SNAKEMAKE_STORAGE_AZURE_ACCOUNT_KEY": "canary-2"}
    task = task_of(job(), "true", "jobs:1", {**secret, "SNAKEMAKE_STORAGE_S3_REGION": "north"})
    assert "canary" not in task.model_dump_json()
    assert {name: task.secret_env[name].get_secret_value() for name in task.secrets} == secret
    assert task.env["SNAKEMAKE_STORAGE_S3_REGION"] == "north"


@pytest.mark.parametrize("name", ["AWS_SECRET_ACCESS_KEY", "SNAKEMAKE_STORAGE_S3_SECRET_KEY"])
def test_a_key_in_the_command_is_refused_without_showing_it(name, monkeypatch):
    variables = {}
    (monkeypatch.setenv if name.startswith("AWS") else variables.__setitem__)(name, "canary-canary")
    with pytest.raises(InvalidInputError, match=name) as refusal:
        task_of(job(), "python -m snakemake --config key=canary-canary", "jobs:1", variables)
    assert "canary" not in str(refusal.value)


def test_choosing_the_executor_gives_snakemakes_own_client_the_stores_settings(tmp_path, monkeypatch):
    from shim.engines.snakemake.settings import ExecutorSettings

    monkeypatch.setattr("os.environ", {"SHIM_CA_BUNDLE": str(tmp_path / "ca.pem")})
    ExecutorSettings()
    assert (os.environ["AWS_CA_BUNDLE"], os.environ["AWS_REQUEST_CHECKSUM_CALCULATION"]) == (
        str(tmp_path / "ca.pem"),
        "when_required",
    )
