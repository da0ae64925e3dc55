"""A Snakemake job as a task."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import shim

NO_OUTPUTS = ".snakemake-stores-the-outputs*"
"""A glob that matches nothing. A task without outputs would upload its whole directory, inputs and all."""

_ADDRESSES = ("SNAKEMAKE_STORAGE_S3_ENDPOINT_URL", "SNAKEMAKE_STORAGE_S3_REGION")
_AWS_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SHORTEST_KEY = 8
_LONGEST_LABEL = 100


def nested_fields(job: Any, command: str, image: str, inputs: "Sequence[shim.Input]") -> dict[str, Any]:
    """For a job that runs Snakemake again, which moves its own files."""
    image = job.resources.get("container_image") or image
    return {"image": image, "command": command, "inputs": inputs, "export_credentials": True, "outputs": [NO_OUTPUTS]}


def task_of(job: Any, fields: Mapping[str, Any], variables: Mapping[str, str]) -> "shim.Task":
    """`variables` are those that Snakemake wants passed on. Their names do not tell which are secret, so all are."""
    _refuse_keys_in(fields.get("command") or fields["script"], variables)
    resources = {name: value for name, value in job.resources.items() if value is not None}
    secrets = {name: value for name, value in variables.items() if name not in _ADDRESSES}
    addresses = {name: value for name, value in variables.items() if name in _ADDRESSES}
    return shim.Task(
        name=_name(job),
        **fields,
        env={**addresses, "SHIM_STEP": job.name},
        secrets=list(secrets),
        secret_env=secrets,
        cpus=max(1, job.threads),
        gpus=resources.get("gpu", resources.get("gpus", 0)),
        memory=_with_unit(resources.get("mem_mb"), "M"),
        disk=_with_unit(resources.get("disk_mb"), "M"),
        time=_with_unit(resources.get("runtime"), "m"),
        submit=_submit_keys(resources),
    )


def _name(job: Any) -> str:
    """`count-S1-4`, and `count-S1-4.2` for its second attempt. Only the job's id keeps two names apart."""
    wildcards = [] if job.is_group() else job.wildcards_dict.values()
    label = re.sub(r"[^A-Za-z0-9_.-]+", "_", "-".join([job.name, *map(str, wildcards)]))[:_LONGEST_LABEL]
    return f"{label.lstrip('.')}-{job.jobid}" + (f".{job.attempt}" if job.attempt > 1 else "")


def _with_unit(amount: object, unit: str) -> str | None:
    return f"{amount}{unit}" if amount else None


def _submit_keys(resources: Mapping[str, Any]) -> dict[str, str]:
    """A resource's name cannot hold a `+`, so job attributes have a prefix of their own."""
    keys = {}
    for name, value in resources.items():
        if name.startswith("submit_"):
            keys[name.removeprefix("submit_")] = str(value)
        elif name.startswith("classad_"):
            keys[f"+{name.removeprefix('classad_')}"] = json.dumps(value, ensure_ascii=False)
    return keys


def _refuse_keys_in(command: str, variables: Mapping[str, str]) -> None:
    """Snakemake copies `--config` and `--precommand` into the command, which is stored with the run."""
    known = {name: os.environ[name] for name in _AWS_SECRETS if name in os.environ} | dict(variables)
    for name, secret in shim.Task(command="true", env=known).secret_env.items():
        if len(key := secret.get_secret_value()) >= _SHORTEST_KEY and key in command:
            raise shim.InvalidInputError(
                f"The value of {name} is in the job's command, which is stored with the run. "
                "Take it out of --config and --precommand, and pass it with --envvars."
            )
