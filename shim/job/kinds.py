"""Which tasks are alike enough for one's use of memory and disk to tell of another's, in any run."""

import re

from shim.job.fetch_list import digest
from shim.task import AUTO, Task
from shim.task.names import STEP_VARIABLE

_SCRIPT_FILE = re.compile(r"\.(py|r|sh|pl|jl|m|js|jar)$", re.I)


def step_of(task: Task) -> str | None:
    return task.env.get(STEP_VARIABLE) or task.step


def kind_of(task: Task) -> str | None:
    """None unless it has a request of `auto`. Its inputs and its cells are no part of it."""
    if not task.is_auto_sized:
        return None
    software = (task.image, task.conda, task.pip)
    return digest(repr([step_of(task), _program(task), software, task.cpus, task.gpus, task.disk == AUTO]))


def _program(task: Task) -> list[str]:
    """A table's script is the same for every row. Any other text may differ from task to task in its arguments."""
    if task.script and task.row:
        return [task.script]
    words = task.script.split() if task.script else list(task.command)
    return words[:1] + [word for word in words[1:3] if _SCRIPT_FILE.search(word)]
