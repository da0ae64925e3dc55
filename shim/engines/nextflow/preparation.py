"""Completing a Batch job's task from its wrapper and from the notes of it."""

import hashlib
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shim.api import InvalidInputError, Task
from shim.engines.nextflow import objects, packages
from shim.engines.nextflow.local_inputs import LocalInputs
from shim.engines.nextflow.notes import Notes, read_notes
from shim.engines.nextflow.script import WrapperScript, is_within
from shim.engines.nextflow.wrapper import WRAPPER, adapt, disk_for, read_script, with_stand_in, workdir_named_in

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

# job/run.sh names the same.
_MODULE = ".shim-nextflow-module"
_EXECUTABLES = ".shim-nextflow-executables"


class Preparer:
    """`folder` holds the notes, and the files that are made here. Safe between threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._local_inputs = LocalInputs()
        self._lock = threading.Lock()

    def task(self, s3: "S3Client", given: Mapping[str, Any]) -> Task:
        workdir = given["workdir"] or workdir_named_in(given["command"])
        if not workdir:
            return Task(**with_stand_in(given))
        script, notes = read_script(s3, workdir), read_notes(self._folder, workdir)
        fields = {**given, **self._software(given["image"], script, notes), "inputs": []}
        fields["disk"] = given["disk"] or disk_for(s3, script, workdir)
        fields["env"] = ({"SHIM_STEP": script.process} if script.process else {}) | given["env"]
        if workdir_named_in(given["command"]):
            return Task(**adapt(fields, lambda: s3))

        _move_scratch(s3, script, fields)
        if notes.module:
            fields["inputs"].append({"source": str(notes.module.directory), "name": _MODULE})
            fields["env"]["SHIM_MODULE_BINS"] = ":".join(notes.module.bins)
        if listed := self._list_executables(s3, notes):
            fields["inputs"].append({"source": str(listed), "name": _EXECUTABLES})
        return Task(**with_stand_in(fields))

    def _software(self, image: str, script: WrapperScript, notes: Notes) -> dict[str, Any]:
        if notes.conda:
            with self._lock:
                return {"image": None, "conda": [packages.package_list(notes.conda, self._folder)]}
        if not packages.is_placeholder(image):
            return {"image": image}
        # The members of an array share one job definition, and each has its own image in its wrapper.
        if not script.container or packages.is_placeholder(script.container):
            raise InvalidInputError("The task has neither a container nor packages. Give its process one of them.")
        return {"image": script.container}

    def _list_executables(self, s3: "S3Client", notes: Notes) -> Path | None:
        urls = [each for url, source in notes.staged.items() for each in self._local_inputs.complete(s3, url, source)]
        if not urls:
            return None
        content = "".join(f"{url}\n" for url in sorted(urls)).encode(errors="surrogateescape")
        path = self._folder / f"executables-{hashlib.sha256(content).hexdigest()[:16]}"
        with self._lock:
            if not path.exists():
                path.write_bytes(content)
        return path


def _move_scratch(s3: "S3Client", script: WrapperScript, fields: Mapping[str, Any]) -> None:
    """Into the job's own directory, which is writable and counted, unless it is in a volume that the user asked for."""
    if script.has_no_scratch:
        raise InvalidInputError("With `scratch false`, Nextflow would store none of the task's outputs. Leave it out.")
    volumes = [*fields["scratch"], *(mount["target"] for mount in fields["mounts"] if not mount["read_only"])]
    if script.scratch and not any(is_within(script.scratch, volume.rstrip("/")) for volume in volumes):
        objects.write_text(s3, fields["workdir"] + WRAPPER, script.with_own_scratch())
