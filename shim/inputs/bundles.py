"""Local inputs. Each is stored once, under the digest of its content: a file as it is, a directory as a tar."""

import hashlib
import os
import re
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from pathspec import GitIgnoreSpec

from shim.errors import InvalidInputError, StoreError
from shim.formats.keys import shared_prefix
from shim.formats.submission import Entry
from shim.inputs.s3_inputs import item_of
from shim.job.fetch_list import FetchList, Kind
from shim.readers.text import read_text, refusal
from shim.store.client import Store, concurrently
from shim.store.objects import Object
from shim.store.progress import progress

IGNORE_FILE = ".shimignore"
ALWAYS_IGNORED = ["__pycache__/"]  # unless the file says otherwise: merely importing a package would change it
MAX_IGNORE_BYTES = 2**20
MAX_DEPTH = 400
FIXED_MTIME = 946_771_200  # so that the same files always make the same tar


@dataclass(frozen=True)
class Bundle:
    url: str
    path: Path | None  # None if it is known from a run's record alone


def pack(source: Path, root: str, temporary: Path) -> Bundle:
    try:
        mode = source.stat().st_mode
        if stat.S_ISDIR(mode):
            kind, path = Kind.TAR, _tar(source, temporary)
        elif stat.S_ISREG(mode):
            kind, path = Kind.EXECUTABLE if mode & stat.S_IXUSR else Kind.FILE, source
        else:
            raise InvalidInputError(f"{source} is not a file or a directory. Save its content to a file.")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError as error:
        remedy = (
            "Only s3:// addresses take wildcards: name the directory."
            if "*" in str(source)
            else "Check the path, or the link."
        )
        raise InvalidInputError(f"{error.filename} does not exist. {remedy}") from None
    except OSError as error:
        raise InvalidInputError(f"{error.filename or source} cannot be read: {error.strerror}.") from None
    return Bundle(f"{shared_prefix(root)}bundles/{digest}.{kind}", path)


def changed_since(root: str, entries: Iterable[Entry]) -> list[str]:
    """The local inputs of these tasks that are on this machine, and no longer what was stored."""
    changed = []
    with TemporaryDirectory() as temporary:
        for source, url in {pair for entry in entries for pair in (entry.bundles or {}).items()}:
            with suppress(InvalidInputError):
                changed += [source] * (pack(Path(source), root, Path(temporary)).url != url)
    return sorted(set(changed))


def _tar(directory: Path, temporary: Path) -> Path:
    ignore_file = directory / IGNORE_FILE
    ignored = _read_patterns(ignore_file)
    with (
        NamedTemporaryFile(dir=temporary, delete=False) as file,
        tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for path, name in _walk(directory, "", ignored, (directory.stat(),)):
            found, member = path.stat(), tarfile.TarInfo(name)
            member.mtime, member.mode = FIXED_MTIME, 0o755 if found.st_mode & stat.S_IXUSR else 0o644
            if stat.S_ISDIR(found.st_mode):
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            elif stat.S_ISREG(found.st_mode):
                member.size = found.st_size
                with path.open("rb") as content:
                    tar.addfile(member, content)
            else:
                raise InvalidInputError(f"{path} is not a file or a directory. List it in {ignore_file}.")
    return Path(file.name)


def _read_patterns(path: Path) -> GitIgnoreSpec:
    lines = read_text(path, MAX_IGNORE_BYTES).split("\n") if path.exists() else []
    try:
        return GitIgnoreSpec.from_lines([*ALWAYS_IGNORED, *lines])
    except (ValueError, re.error) as error:
        raise refusal(path, None, f"{error}. Write each line as in a .gitignore.") from None


def _walk(
    directory: Path, prefix: str, ignored: GitIgnoreSpec, above: tuple[os.stat_result, ...]
) -> Iterator[tuple[Path, str]]:
    """Links are followed, since what they lead to will not be on the worker."""
    for path in sorted(directory.iterdir()):
        name = prefix + path.name + ("/" if path.is_dir() else "")
        if ignored.match_file(name):
            continue
        yield path, name
        if name.endswith("/"):
            found = path.stat()
            if len(above) > MAX_DEPTH:
                top = path.parents[MAX_DEPTH]
                raise InvalidInputError(
                    f"{top} is more than {MAX_DEPTH} directories deep. Flatten it, or send a tar of it."
                )
            if any(os.path.samestat(found, each) for each in above):
                raise InvalidInputError(f"{path} is a link that makes a loop. Remove it, or list it in {IGNORE_FILE}.")
            yield from _walk(path, name, ignored, (*above, found))


def upload(store: Store, bundles: Mapping[str, Bundle]) -> dict[str, Object]:
    """Store what is not there yet. Returns the object of each source."""
    distinct = {bundle.url: (source, bundle) for source, bundle in bundles.items()}
    stored = dict(zip(distinct, concurrently(store.head, list(distinct)), strict=True))
    missing = {}
    for url in (url for url, found in stored.items() if not found):
        source, bundle = distinct[url]
        if not bundle.path:
            raise StoreError(f"The stored copy of {source} is gone. Use `shim run` again where that path exists.")
        missing[url] = bundle.path
    with progress("Uploading inputs", sum(path.stat().st_size for path in missing.values()), in_bytes=True) as advance:

        def send(url: str) -> Object | None:
            store.upload(missing[url], url, advance)
            _refuse_if_changed(store, url, missing[url])
            return store.head(url)

        stored.update(zip(missing, concurrently(send, list(missing)), strict=True))
    return {source: found for source, bundle in bundles.items() if (found := stored[bundle.url])}


def look_up(store: Store, bundles: Mapping[str, Bundle]) -> dict[str, Object]:
    """What `upload` would return, as far as that can be told without storing anything."""
    urls = list({bundle.url for bundle in bundles.values()})
    stored = dict(zip(urls, concurrently(store.head, urls), strict=True))
    return {source: stored[bundle.url] or Object(bundle.url, 0, "", 0) for source, bundle in bundles.items()}


def _refuse_if_changed(store: Store, url: str, path: Path) -> None:
    """Other content under this address would reach every later run that has the first content."""
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() not in url:
            store.delete([url])
            raise InvalidInputError(f"{path} changed while it was uploaded. Try again once it is complete.")


def fetch_list_of(store: Store, found: Object, name: str) -> FetchList:
    kind = Kind(found.url.rpartition(".")[2])
    item = item_of(store, found, kind, f"{name}/.shim-bundle.tar" if kind is Kind.TAR else name)
    return FetchList((item._replace(modified=0),))
