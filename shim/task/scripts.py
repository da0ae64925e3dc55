"""What can be told of a shell script without running it."""

import re

_INERT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\$`]|\\.|\$(?!\())*"|(?<![^\s;&|(])#[^\n]*|\|\||>\|""", re.S)


def has_pipe(script: str) -> bool:
    """It errs towards yes, as for a `case` pattern."""
    return "|" in script and "|" in _INERT.sub("", script)
