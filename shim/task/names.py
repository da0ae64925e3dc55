"""Which names every supported store, and the job's line files, can hold."""

import ipaddress
import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache

from shim.errors import InvalidInputError

S3 = "s3://"
STEP = "step://"
STEP_VARIABLE = "SHIM_STEP"
ROW_PREFIX = "SHIM_ROW_"
MARKERS = frozenset({".command.begin", ".command.out", ".command.err", ".command.log", ".exitcode"})
TEMPORARY = ("/tmp", "/var/tmp")  # HTCondor gives every container its own
PRIVATE = ".shim"
RUN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,127}")
MAX_SEGMENT_BYTES = 245  # s5cmd adds a ten-byte suffix while it downloads, and Linux allows 255
MAX_KEY_BYTES = 1024

PLAIN = re.compile(r"[A-Za-z0-9_./:=@+,-]*")
"""Text that means nothing to the submit language or to a shell."""

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
_ORDINARY_KEY = re.compile(r"[\w-][\w.-]*(?:/[\w-][\w.-]*)*", re.ASCII)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,254}")


def is_reserved(path: str) -> bool:
    """Whether a path in a work directory is a marker or a record, and so never an input or an output."""
    return path in MARKERS or path.partition("/")[0] == PRIVATE


def check_key(key: str) -> str:
    """Refuse a slash-separated name that would escape its directory, or that stores treat differently."""
    if len(key) <= MAX_SEGMENT_BYTES and _ORDINARY_KEY.fullmatch(key):  # nearly all are, and a table has many
        return key
    if found := _UNSTORABLE.search(key):
        raise ValueError(f"{key!r} holds {found[0]!r}, which not every store can keep. Rename it.")
    if len(key.encode()) > MAX_KEY_BYTES:
        raise ValueError(f"{key[:40]!r}... is longer than {MAX_KEY_BYTES} bytes. Shorten it.")
    for segment in key.split("/"):
        if segment.strip() in ("", ".", ".."):
            raise ValueError(f"{key!r} has an empty, '.' or '..' part. Use a plain path that stays in its directory.")
        if len(segment.encode()) > MAX_SEGMENT_BYTES:
            raise ValueError(f"{segment[:40]!r}... is longer than {MAX_SEGMENT_BYTES} bytes. Shorten it.")
    return key


def _normalised(path: str) -> str:
    return check_key("/".join([part for part in path.split("/") if part not in ("", ".")]) or path)


def relative_path(path: str) -> str:
    """Normalise a path inside the working directory: `./out//a.txt` is `out/a.txt`."""
    if path.startswith("/"):
        raise ValueError(f"{path!r} is absolute. Give a path inside the task's working directory.")
    path = _normalised(path)
    if is_reserved(path):
        raise ValueError(f"{path!r} is one of the shim's own markers. Choose another name.")
    return path


def absolute_path(path: str) -> str:
    if not path.startswith("/") or not path.strip("/"):
        raise ValueError(f"{path!r} is not an absolute path below /. Write it like /data.")
    return "/" + _normalised(path)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def overlap(one: str, other: str) -> bool:
    """Whether either is the other, or holds it."""
    return is_within(one, other) or is_within(other, one)


def may_reach(source: str, folder: str) -> bool:
    """Whether the address or the pattern may take something in the folder: they agree as far as both go."""
    parts = zip(folder.rstrip("/").split("/"), source.rstrip("/").split("/"), strict=False)
    return all(name == pattern or fnmatchcase(name, pattern) for name, pattern in parts)


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix(S3).partition("/")
    return bucket, key


def common_folder(urls: Collection[str]) -> str:
    """The deepest prefix that holds all these addresses, which are in one bucket."""
    return os.path.commonprefix(list(urls)).rpartition("/")[0] + "/"  # noqa: RUF071 - cut back to a whole part


@lru_cache  # so that a table's rows share one copy of a common address
def s3_url(url: str) -> str:
    bucket, key = split_url(url)
    if not url.startswith(S3) or not _BUCKET.fullmatch(bucket):
        raise ValueError(f"{url!r} is not an S3 address. Write it like s3://bucket/path.")
    if key:
        check_key(key.removesuffix("/"))
    return url if key else f"{S3}{bucket}/"


def s3_prefix(url: str) -> str:
    return s3_url(url.rstrip("/") + "/")


def split_step(source: str) -> tuple[str, str]:
    """The step or the task, and the path among its outputs."""
    parent, _, path = source.removeprefix(STEP).partition("/")
    return parent, path


def step_source(source: str) -> str:
    parent, path = split_step(source)
    if "**" in path:
        raise ValueError(f"{source} uses **. Write one * for each level, or name the directory.")
    tail = relative_path(path) + ("/" if path.endswith("/") else "") if path.strip("./") or ".." in path else ""
    return f"{STEP}{task_name(parent)}/{tail}"


def task_name(name: str) -> str:
    if "/" in name or name.startswith(".") or name != name.strip():
        raise ValueError(f"{name!r} cannot name a task. Leave out slashes, a leading dot and outer spaces.")
    return check_key(name)


def checked_run_name(name: str) -> str:
    if not RUN_NAME.fullmatch(name):
        raise InvalidInputError(f"{name!r} cannot name a run. Use up to 128 letters, digits and _ . + -")
    return name


def is_temporary(path: str) -> bool:
    return any(is_within(path, directory) for directory in TEMPORARY)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
