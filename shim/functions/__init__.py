"""Python calls as tasks; see docs/functions.md."""
