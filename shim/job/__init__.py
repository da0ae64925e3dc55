"""What a job is sent: its requirements, its plan, and the bootstrap that carries the plan out."""

from shim.job.directory import JobDirectory, StateDirectory
from shim.job.entrypoint import ImageConfig, needs_config
from shim.job.fetch_list import EXECUTABLE_MARK, KNOWN_MD5, NOTHING, FetchList, Item, Kind, ResolvedTask, digest
from shim.job.requirements import (
    DEFAULT_MEMORY,
    ENVIRONMENT_PREFIX,
    SPARE_DISK,
    JobRequirements,
    requirements_of,
    url_schemes,
)
