"""Python calls as tasks; see docs/python.md."""
