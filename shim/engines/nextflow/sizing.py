"""What Nextflow's request leaves out, and its wrapper tells: the task's process, and how much it will download."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from shim.api import ShimError
from shim.engines.nextflow.wrapper import read_script

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

GIB = 2**30
SPARE_GIB = 2
MOST_MEASURED = 100  # of one task's inputs. The others are taken to be like them


class Sizing(NamedTuple):
    process: str | None = None
    disk: str | None = None


def size_up(s3: "S3Client", workdir: str) -> Sizing:
    """The disk is a power of two, so that tasks with similar inputs share a cluster."""
    with suppress(ShimError, BotoCoreError, ClientError):  # the job will say what is wrong
        script = read_script(s3, workdir)
        urls = [url for url in script.downloads() if not url.startswith(workdir)]
        sample = urls[:: math.ceil(len(urls) / MOST_MEASURED) or 1]
        gib = 2 * sum(_size(s3, url) for url in sample) * len(urls) / max(1, len(sample)) / GIB
        return Sizing(script.process, f"{2 ** math.ceil(math.log2(SPARE_GIB + gib))}G" if gib > 0.1 else None)
    return Sizing()


@lru_cache(maxsize=10_000)
def _size(s3: "S3Client", url: str) -> int:
    """Of a file or a directory."""
    bucket, _, key = url.removeprefix("s3://").rstrip("/").partition("/")
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
    found = (each for page in pages for each in page.get("Contents", ()))
    return sum(each["Size"] for each in found if f"{each['Key']}/".startswith(f"{key}/"))
