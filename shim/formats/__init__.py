"""The keys of a run and of a work directory, and the formats stored there. No I/O; see docs/formats.md."""

from shim.formats.keys import (
    NOTE,
    RunKeys,
    WorkdirKeys,
    bundle_url,
    cache_prefix,
    modes_prefix,
    shared_prefix,
    software_prefix,
    usage_url,
)
from shim.formats.locks import MAX_LOCK_BYTES, OWN_PACKAGES, PACKAGES, UNSOLVED, CondaPackage, Lock, PipPackage
from shim.formats.notes import LAUNCHER, Note
from shim.formats.records import MAX_MANIFEST_BYTES, MAX_RECORD_BYTES, Record, Stored, manifest_text, parse_manifest
from shim.formats.states import CLEANED, SIZING, Cause, JobView, Phase, State, Status
from shim.formats.submission import Batch, Command, Contents, Ending, Entry, Manner, Submission, Want
from shim.formats.versions import FORMAT, UnreadableError, opened, reading, versioned
