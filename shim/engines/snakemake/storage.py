"""What the launcher needs of a finished job's files in Snakemake's storage."""

from collections.abc import Iterator
from typing import Any

LARGEST_LOG_BYTES = 16 * 2**20


def forget_what_was_absent(dag: Any, job: Any) -> None:
    """Make Snakemake look afresh at a finished job's outputs, and at the same paths as other jobs' inputs.

    The S3 plugin asks once whether a key is a directory, before the job has run. It would go on to report a
    `directory()` output as missing.
    """
    for member in job.jobs if job.is_group() else [job]:
        # Copies, since the scheduler's thread changes the graph after a checkpoint.
        wanted_by_others = (file for files in list(dag.depending.get(member, {}).values()) for file in list(files))
        for file in (*member.output, *wanted_by_others):
            if hasattr(file.storage_object, "_is_dir"):
                file.storage_object._is_dir = None


def read_logs(job: Any) -> Iterator[tuple[str, str]]:
    """The address and text of each `log:` file, where many rules send their stderr.

    Snakemake's own --show-failed-logs looks only on the launcher's disk.
    """
    for stored in (file.storage_object for file in job.log if file.is_storage):
        try:
            if stored.exists() and stored.size() <= LARGEST_LOG_BYTES:
                copy = stored.local_path()
                copy.parent.mkdir(parents=True, exist_ok=True)
                stored.retrieve_object()
                text = copy.read_text(errors="replace")
                copy.unlink()
                yield stored.print_query, text
        except Exception as error:  # each storage plugin has its own, and none is worth the workflow
            yield stored.print_query, f"Cannot be read: {error}"
