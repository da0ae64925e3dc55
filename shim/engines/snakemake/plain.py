"""A `shell:` rule with a `container:` as a plain task in that image. The shim moves its files, with no Python."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import shim
from shim.engines.snakemake.storage import Storage, is_flagged

TIMESTAMP = ".snakemake_timestamp"  # by which Snakemake knows a directory, even an empty one


def obstacle(job: Any, storage: Storage) -> str | None:
    """What only a Snakemake inside the job could do for it."""
    if job.is_group():
        return "it is in a group"
    if not job.is_shell:
        return "it is not a `shell:` rule"
    if job.benchmark or job.conda_env:
        return "it has `benchmark:`" if job.benchmark else "it has `conda:`"
    for file in (*job.input, *job.output, *job.log):
        if is_flagged(file, "update") or (file.is_storage and not file.storage_object.retrieve):
            return f"{file} is marked update() or retrieve=False"
        if not storage.address(file) and (file.is_storage or file not in job.input):
            return f"{file} is not in the shim's store"
    return None


def fields_of(job: Any, storage: Storage, sources: Collection[str]) -> dict[str, Any]:
    from snakemake.shell import shell

    interpreter = job.resources.get("shell_exec") or shell.get_executable() or "sh"
    # What `workflow.source_path` gives is in the launcher's cache, and `workflow.basedir` is absolute too.
    cached = {f".snakemake/sources{file}": str(file) for file in job.input if is_flagged(file, "sourcecache_entry")}
    text = job.shellcmd
    for name, path in cached.items():
        text = re.sub(rf"(?<![\w/]){re.escape(path)}", name, text)
    text = re.sub(rf"(?<![\w/]){re.escape(str(Path.cwd()))}/", "./", text)
    text = f"{shell._get_process_prefix(interpreter)} {text} {shell._process_suffix}".strip()
    written = list(dict.fromkeys([*job.output, *job.log]))
    directories = [file for file in job.output if is_flagged(file, "directory")]
    touched = [*(file for file in job.output if is_flagged(file, "touch")), *(f"{d}/{TIMESTAMP}" for d in directories)]
    steps = [
        ["mkdir", "-p", ".", *dict.fromkeys(posixpath.dirname(file) or "." for file in written)],
        ["touch", *job.log] if job.log else [],
        [posixpath.basename(interpreter), "-c", text],
        ["touch", *touched] if touched else [],
    ]
    stored = {str(file): storage.address(file) for file in job.input if file.is_storage}
    return {
        "image": job.container_img_url,
        "use_entrypoint": False,  # as under `apptainer exec`
        "script": "\n".join(shlex.join(words) for words in steps if words),
        "inputs": outermost(stored | cached | {name: name for name in _mentioned(text, sources)}),
        "outputs": [shim.Output(pattern=str(f), destination=storage.address(f), literal=True) for f in written],
    }


def _mentioned(text: str, sources: Collection[str]) -> Iterator[str]:
    """The workflow's files that a command names, each with those in its directory, which a script may import."""
    for word in {posixpath.normpath(word) for word in re.findall(r"[\w./+@-]+", text)}.intersection(sources):
        folder = posixpath.dirname(word)
        yield from (source for source in sources if source == word or (folder and source.startswith(f"{folder}/")))


def outermost(sources: dict[str, Any]) -> "list[shim.Input]":
    """By name. A rule may list both a directory and a file in it."""
    outer = (name for name in sources if sources.keys().isdisjoint(map(str, Path(name).parents)))
    return [shim.Input(name=name, source=sources[name]) for name in outer]
