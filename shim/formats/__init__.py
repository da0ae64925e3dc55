"""The keys of a run and of a work directory, and the formats stored there. No I/O; see docs/formats.md."""
