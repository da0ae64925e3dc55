"""Reading a versioned format: a newer or a damaged one is a clear error."""

from collections.abc import Iterator
from contextlib import contextmanager

from shim.errors import StoreError

FORMAT = 1


class UnreadableError(StoreError):
    """Something that the shim stored is damaged, or has a newer format."""


def check_format(found: object, url: str, newest: int = FORMAT) -> None:
    if not isinstance(found, int):
        raise ValueError("no format version")
    if found > newest:
        raise UnreadableError(f"{url} has format {found}; this condor-shim reads up to {newest}. Upgrade condor-shim.")


@contextmanager
def reading(url: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableError(
            f"{url} is damaged. Restore or delete it, or start again under another --name."
        ) from error
