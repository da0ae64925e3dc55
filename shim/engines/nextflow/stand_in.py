"""Giving a task the `aws` command that a wrapper written for AWS Batch calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

JOB_FILES = Path(__file__).with_name("job")
_PLACE = ".shim-nextflow"


def with_stand_in(fields: Mapping[str, Any]) -> dict[str, Any]:
    workdir = fields.get("workdir")
    return {
        **fields,
        "command": ["bash", f"{_PLACE}/run.sh", f"{workdir}.exitcode" if workdir else "", *fields["command"]],
        "inputs": [*fields.get("inputs", ()), {"source": str(JOB_FILES), "name": _PLACE}],
        "export_credentials": True,
        "own_markers": bool(workdir),
    }
