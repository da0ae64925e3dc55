"""What `hook.groovy` notes of a task, in a folder on this machine."""

from pathlib import Path

from pydantic import BaseModel

from shim.api import InvalidInputError

HOOK = Path(__file__).with_name("hook.groovy")
FOLDER_VARIABLE = "SHIM_NEXTFLOW_NOTES"


class Conda(BaseModel, frozen=True):
    directive: str  # empty for a process that has neither packages nor a container
    channels: tuple[str, ...] = ()
    options: str = ""  # conda.createOptions


class Module(BaseModel):
    directory: Path  # its `resources`
    bins: list[str]  # within that


class Notes(BaseModel):
    conda: Conda | None = None
    staged: dict[str, Path] = {}  # this machine's inputs, by the address of Nextflow's copy
    module: Module | None = None


def read_notes(folder: Path, workdir: str) -> Notes:
    """They are named by the task's hash, as the last two parts of its work directory are."""
    task_hash = "".join(workdir.rstrip("/").split("/")[-2:])
    try:
        return Notes.model_validate_json((folder / f"{task_hash}.json").read_bytes())
    except FileNotFoundError:
        problem = "Nextflow has told the shim nothing of this task's packages, module binaries and local inputs."
        raise InvalidInputError(f"{problem} Leave aws.batch.platformType out of your config.") from None
