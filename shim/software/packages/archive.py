"""An installed environment as the one file that jobs fetch.

It is a tar of `.shim/`, which holds zstd and bash, and of `tree.tar.zst`. A job's image need have neither program.
"""

import mmap
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from shim.inputs.bundles import FIXED_MTIME
from shim.job import ENVIRONMENT_PREFIX
from shim.software import base
from shim.software.workshop import ProgramError, run
from shim.store import ticking

TREE = "tree.tar.zst"
LAST_MEMBER = ".shim-unpacked"  # sh cannot tell that a pipe was cut short in any other way
_BLOCK = 4096


def pack(prefix: Path, python: str | None) -> tuple[Path, int]:
    """The archive, and the bytes of disk that it takes once unpacked. The environment is of no more use here."""
    home, top = prefix.parent, prefix.with_name("archive")
    with ticking("Packing the environment"):
        shutil.rmtree(prefix / "conda-meta")  # it names this machine's cache
        _relocate(prefix)
        if python:
            _compile(prefix, python)
        for program in ("bash", "zstd"):
            base.copy_program(program, top / ".shim")
        command = [str(top / ".shim/bin/zstd"), "-3", "-T2", "--quiet", "-o", str(top / TREE)]
        # If Ctrl-C reached it too, the broken pipe would hide the interruption.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0, process_group=0
        ) as zstd:
            assert zstd.stdin
            with suppress(BrokenPipeError):
                size = _write_tar(prefix, zstd.stdin, LAST_MEMBER)
            said = zstd.communicate()[1].decode(errors="replace").strip()
        if zstd.returncode:
            raise ProgramError(f"Cannot pack the environment: {said or f'zstd exited {zstd.returncode}'}. Try again.")
        shutil.rmtree(prefix, ignore_errors=True)
        with (home / "environment.tar").open("wb") as file:
            size += _write_tar(top, file, None) - (top / TREE).stat().st_size
    return home / "environment.tar", size


def _paths(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        folders.sort()
        yield from (Path(folder, name) for name in sorted([*folders, *files]))


def _relocate(prefix: Path) -> None:
    """To the place that it has in a job. A file is replaced and never edited, since it may be a link to a cache."""
    old, new = os.fsencode(prefix), ENVIRONMENT_PREFIX.encode()
    assert len(old) >= len(new)
    for cached in list(prefix.rglob("__pycache__")):
        shutil.rmtree(cached, ignore_errors=True)
    for path in _paths(prefix):
        if path.is_symlink():
            if (target := path.readlink()).is_relative_to(prefix):
                path.unlink()
                path.symlink_to(os.path.relpath(target, path.parent))
        elif path.is_file() and _mentions(path, old):
            content, mode = path.read_bytes(), path.stat().st_mode
            path.unlink()
            path.write_bytes(_moved(content, old, new))
            path.chmod(mode)


def _mentions(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, suppress(ValueError), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
    return False  # it is empty


def _moved(content: bytes, old: bytes, new: bytes) -> bytes:
    """In a binary file, each string keeps its length, as when conda installs it."""
    if b"\0" not in content:
        return content.replace(old, new)
    return re.sub(
        re.escape(old) + rb"[^\0]*", lambda text: text[0].replace(old, new).ljust(len(text[0]), b"\0"), content
    )


def _compile(prefix: Path, python: str) -> None:
    """Otherwise every process would compile what it imports. Some packages hold files that are no valid Python."""
    options = ["-qq", "-f", "-j2", "--invalidation-mode=unchecked-hash", "-d", f"{ENVIRONMENT_PREFIX}/lib/{python}"]
    with suppress(ProgramError):
        run(prefix / "bin/python", "-I", "-B", "-m", "compileall", *options, prefix / "lib" / python, env={})


def _write_tar(top: Path, stream: IO[bytes], last: str | None) -> int:
    """The same files always make the same bytes. Returns the room that they take."""
    size = 0
    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=2**16) as tar:
        for path in _paths(top):
            member = tar.gettarinfo(path, str(path.relative_to(top)))
            member.mtime, member.mode = FIXED_MTIME, 0o755 if member.mode & 0o100 else 0o644
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            size += member.size + _BLOCK
            if member.isreg():
                with path.open("rb") as content:
                    tar.addfile(member, content)
            else:
                tar.addfile(member)
        if last:
            tar.addfile(tarfile.TarInfo(last))
    return size
