"""`snakemake --executor shim`. Snakemake finds a plugin by the name of its top-level package."""

from shim.engines.snakemake.executor import Executor
from shim.engines.snakemake.settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
