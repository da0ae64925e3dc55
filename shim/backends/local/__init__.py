"""Jobs on this machine, under Docker or Apptainer, with the restrictions and the retry policy of a pool."""

from shim.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
