"""The bootstrap's parts as one file. Each further file that a job is sent makes it likelier to start 5 s late."""

import re
from functools import cache
from pathlib import Path
from shlex import quote

PARTS = Path(__file__).with_name("shim-lib")


@cache
def library() -> str:
    """The shell's parts; then `recall NAME`, which sets $program to the text of a file that another process runs."""
    parts = re.findall(r"^\. \./(.*)$", (PARTS / "all.sh").read_text(), re.M)
    programs = [PARTS / "launch.sh", *sorted(PARTS.glob("awk/*.awk"))]
    cases = (f"{path.name}) program={quote(path.read_text())} ;;" for path in programs)
    return "\n".join([*((PARTS / part).read_text() for part in parts), "recall() { case $1 in", *cases, "esac; }\n"])
