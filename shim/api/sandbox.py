"""The sandbox, for its command."""

from shim.sandbox import Options, attach, down, up
from shim.sandbox.host import default_directory
from shim.sandbox.images import with_packages

__all__ = ["Options", "attach", "default_directory", "down", "up", "with_packages"]
