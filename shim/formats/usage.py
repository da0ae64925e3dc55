"""What the latest tasks of one kind used, which the next run of that kind starts from."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import NonNegativeInt, TypeAdapter

from shim.formats.versions import opened, versioned

MAX_USAGE_BYTES = 2**20


class Usage(NamedTuple):
    """Of one success, in bytes."""

    execution: str
    memory: NonNegativeInt
    disk: NonNegativeInt


_LIST = TypeAdapter(list[Usage])


def usage_text(usages: Sequence[Usage]) -> bytes:
    return versioned({"usages": usages})


def parse_usages(body: bytes, url: str) -> list[Usage]:
    with opened(body, url) as fields:
        return _LIST.validate_python(fields["usages"])
