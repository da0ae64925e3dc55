"""Which tasks are alike enough for one's use of memory and disk to tell of another's, in any run."""

import re
from collections import defaultdict
from collections.abc import Iterable

from shim.job import digest
from shim.task import AUTO, Task
from shim.task.names import STEP_VARIABLE


def step_of(task: Task) -> str | None:
    return task.env.get(STEP_VARIABLE) or task.step


def kinds_of(tasks: Iterable[Task]) -> dict[str, str]:
    """By name, of those with a request of `auto`. What differs among the commands of a step is only their data."""
    steps = defaultdict(list)
    for task in (task for task in tasks if task.is_auto_sized):
        steps[step_of(task), task.image, task.conda, task.pip, task.cpus, task.gpus, task.disk == AUTO].append(task)
    kinds = {}
    for step, alike in steps.items():
        shared = _words(alike[0]).intersection(*map(_words, alike[1:]))
        kinds.update(dict.fromkeys((task.name or "" for task in alike), digest(repr(step), *sorted(shared))))
    return kinds


def _words(task: Task) -> set[str]:
    """Less those with a digit, which a task that is submitted alone may have for a seed or a sample."""
    words = (task.script or " ".join(task.command)).split()
    return {word for word in words if not re.search(r"\d", word)}.difference(task.row.values())
