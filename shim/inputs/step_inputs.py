"""Turning `step://TASK/PATH` into a fetch list, from the manifest of that task's success."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shim.errors import InvalidInputError, some_of
from shim.formats.records import Stored
from shim.inputs.resolve import clash_of_matches
from shim.inputs.s3_inputs import matches_below
from shim.job.fetch_list import KNOWN_MD5, NOTHING, FetchList, Item, Kind, ResolvedTask
from shim.task import Input, names
from shim.task.paths import GLOB, is_named


def with_step_inputs(resolved: ResolvedTask, outputs_of: Callable[[str], Sequence[Stored]]) -> ResolvedTask:
    pairs = zip(resolved.task.inputs, resolved.inputs, strict=True)
    whole = replace(resolved, inputs=tuple(_find(each, outputs_of) if each.parent else known for each, known in pairs))
    if clash := clash_of_matches(whole):
        raise InvalidInputError(clash)
    return whole


def _find(wanted: Input, outputs_of: Callable[[str], Sequence[Stored]]) -> FetchList:
    parent, path = names.split_step(wanted.source)
    outputs = [stored for stored in outputs_of(parent) if not stored.name.startswith("/")]
    for file in (stored for stored in outputs if stored.name == path and not stored.is_directory):
        return FetchList((_item(file, wanted.name),), is_file=True)
    folder, into, is_glob = f"{path.rstrip('/')}/".lstrip("/"), f"{wanted.name}/", False
    found = [stored for stored in outputs if f"{stored.name}/".startswith(folder)]
    if not found and GLOB.search(path):
        fixed, slash, _ = GLOB.split(path)[0].rpartition("/")
        folder, into, is_glob = fixed + slash, into if is_named(wanted) else "", True
        found = [s for s in outputs if s.name.startswith(folder) and matches_below(folder, s.name, path)]
    if found:
        items = (_item(stored, into + stored.name[len(folder) :]) for stored in sorted(found, key=lambda s: s.name))
        return FetchList(tuple(items), folder=f"{names.STEP}{parent}/{folder}" if is_glob else None)
    if wanted.optional:
        return NOTHING
    stored_names = some_of([stored.name for stored in outputs]) or "nothing"
    raise InvalidInputError(
        f"{parent} did not store {path or 'anything'}; it stored {stored_names}. "
        "Fix the path or that step, or mark the input optional."
    )


def _item(stored: Stored, name: str) -> Item:
    """By the manifest's digest, so that a job cannot start on any other content."""
    if stored.is_directory:
        return Item(Kind.EMPTY_DIRECTORY, 0, "", None, stored.url, f"{name.rstrip('/')}/.")
    kind = Kind.EXECUTABLE if stored.mode & 0o100 else Kind.FILE
    return Item(kind, stored.size, stored.md5, KNOWN_MD5, stored.url, name)
