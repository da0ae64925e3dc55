"""What a hold means. One table serves both the job's own policy, as a ClassAd expression, and the launcher.

Sites put several limits behind one code, so a hold is read by its code, its subcode and its words.
"""

import re
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import NamedTuple

from shim.job.exits import RUN_AGAIN_LATER


class Hold(IntEnum):
    USER = 1
    JOB_POLICY = 3
    CANNOT_EXECUTE = 6
    OUTPUT_TRANSFER = 12
    INPUT_TRANSFER = 13
    SUBMITTED_HELD = 15
    SPOOLING = 16
    PREPARE_HOOK = 19
    WORKER_POLICY = 21
    SYSTEM_POLICY = 26
    OUT_OF_RESOURCES = 34
    DOCKER_IMAGE = 35
    APPTAINER_TEST = 45
    JOB_DURATION = 46
    EXECUTE_DURATION = 47


class Meaning(StrEnum):
    PERSON = "person"
    SPOOLING = "spooling"
    STORE = "store"  # the bootstrap asked to be run again later
    MEMORY = "memory"
    DISK = "disk"
    TIME = "time"
    WORKER = "worker"
    IMAGE = "image"
    TRANSFER = "transfer"
    OTHER = "other"


class _Row(NamedTuple):
    meaning: Meaning
    codes: tuple[int, ...]
    subcodes: tuple[int, ...] = ()
    words: str = ""  # with no backslash or quote, which the submit language would take for its own


_LIMITS = (Hold.WORKER_POLICY, Hold.SYSTEM_POLICY, Hold.OUT_OF_RESOURCES)
_TABLE = (  # the first row that fits
    _Row(Meaning.PERSON, (Hold.USER, Hold.SUBMITTED_HELD)),
    _Row(Meaning.SPOOLING, (Hold.SPOOLING,)),
    _Row(Meaning.STORE, (Hold.JOB_POLICY,), RUN_AGAIN_LATER),
    _Row(Meaning.MEMORY, _LIMITS, (102,)),  # these three are the subcodes of HTCondor's stock policies
    _Row(Meaning.TIME, _LIMITS, (103,)),
    _Row(Meaning.DISK, _LIMITS, (104,)),
    _Row(Meaning.DISK, _LIMITS, words="disk"),
    _Row(Meaning.MEMORY, _LIMITS, words="memory"),
    _Row(Meaning.TIME, _LIMITS, words="[0-9 ](hrs?|hours?)([^a-z]|$)|run.?time|wall.?(clock|time)|duration|time limit"),
    _Row(Meaning.MEMORY, (Hold.OUT_OF_RESOURCES,)),  # before HTCondor 25, Docker's has no subcode
    _Row(Meaning.TIME, (Hold.JOB_DURATION, Hold.EXECUTE_DURATION)),
    _Row(Meaning.WORKER, (Hold.CANNOT_EXECUTE, Hold.PREPARE_HOOK)),
    _Row(Meaning.IMAGE, (Hold.DOCKER_IMAGE, Hold.APPTAINER_TEST)),
    _Row(Meaning.TRANSFER, (Hold.INPUT_TRANSFER, Hold.OUTPUT_TRANSFER)),
)


def meaning_of(code: int, subcode: int, reason: str) -> Meaning:
    fitting = (row for row in _TABLE if code in row.codes and subcode in (row.subcodes or [subcode]))
    return next((row.meaning for row in fitting if re.search(row.words, reason, re.I)), Meaning.OTHER)


def meaning_expression(hold: str) -> str:
    """The same, from the attributes whose names start with `hold`."""
    expression = f'"{Meaning.OTHER}"'
    for row in reversed(_TABLE):
        tests = [is_among(f"{hold}Code", row.codes)]
        tests += [is_among(f"{hold}SubCode", row.subcodes)] if row.subcodes else []
        tests += [f'regexp("{row.words}", {hold} ?: "", "i")'] if row.words else []
        expression = f'{" && ".join(tests)} ? "{row.meaning}" : {expression}'
    return expression


def is_among(attribute: str, values: Iterable[int]) -> str:
    return f"member({attribute} ?: 0, {as_list(values)})"


def as_list(values: Iterable[int]) -> str:
    return "{" + ", ".join(str(int(value)) for value in values) + "}"
