"""Inputs, outputs and mounts. Each can be written as fields, or as the text of its flag."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from shim.task import names
from shim.task.base import Frozen

GLOB = re.compile(r"[*?\[]")


def _source(source: str) -> str:
    if "://" in source:
        return names.s3_url(source)
    if not source or "\0" in source:
        raise ValueError(f"{source!r} is not a path. Give a local path or an s3:// address.")
    return os.path.abspath(Path(source).expanduser())  # noqa: PTH100 - unlike resolve(), it keeps a link's name


class Input(Frozen):
    """A file or directory, local or in S3, placed in the working directory as `name`: `[NAME=]SOURCE`."""

    source: Annotated[str, AfterValidator(_source)]
    name: Annotated[str, AfterValidator(names.relative_path)]

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, given: Any) -> Any:
        if isinstance(given, os.PathLike):
            given = {"source": os.fspath(given)}
        elif isinstance(given, str):
            named = re.fullmatch(r"([^:=]+)=(.*)", given, re.S)
            given = {"name": named[1], "source": named[2]} if named else {"source": given}
        if isinstance(given, dict) and "name" not in given and isinstance(given.get("source"), str):
            given = {**given, "name": PurePosixPath(_source(given["source"])).name}
        return given

    @property
    def is_local(self) -> bool:
        return not self.source.startswith(names.S3)


class Output(Frozen):
    """A file, directory or glob to store, in the work directory or at `destination`: `PATTERN[=s3://…]`."""

    pattern: Annotated[str, AfterValidator(names.relative_path)]
    destination: Annotated[str, AfterValidator(names.s3_url)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        pattern, redirected, rest = given.partition(f"={names.S3}")
        return {"pattern": pattern, "destination": names.S3 + rest if redirected else None}

    @model_validator(mode="after")
    def _refuse_recursive_glob(self) -> Self:
        if "**" in self.pattern:
            raise ValueError(f"{self.pattern!r} uses **, which sh does not have. Name the directory instead.")
        return self

    @property
    def is_glob(self) -> bool:
        return bool(GLOB.search(self.pattern))


class Mount(Frozen):
    """An S3 prefix or object, or a worker's path, at an absolute path in the container: `SOURCE:TARGET[:ro]`."""

    source: Annotated[str, AfterValidator(lambda s: names.s3_url(s) if "://" in s else names.absolute_path(s))]
    target: Annotated[str, AfterValidator(names.absolute_path)]
    read_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        parts = re.fullmatch(r"(.+):(/(?!/)[^:]*)(?::(ro|rw))?", given, re.S)
        if not parts:
            raise ValueError(f"{given!r} is not a mount. Write it like s3://bucket/prefix:/data or /worker/dir:/data:ro")
        return {"source": parts[1], "target": parts[2], "read_only": parts[3] == "ro"}

    @property
    def is_s3(self) -> bool:
        return self.source.startswith(names.S3)
