"""The HTCondor backend."""

from shim.backends.condor.backend import CondorBackend

__all__ = ["CondorBackend"]
