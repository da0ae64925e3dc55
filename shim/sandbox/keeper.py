"""The parent of one daemon and of every process that the daemon orphans. It ends when the last of them has.

Jobs and container runtimes detach from whoever started them. Adopting them keeps them in one process tree, so that
the sandbox can be stopped without ever looking for a process by its name.

Run as a script, with the standard library alone: keeper.py TOKEN LOG COMMAND...
"""

import ctypes
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def keep(log: Path, command: list[str]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with log.open("w") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
        daemon = subprocess.Popen(command, stdout=output, start_new_session=True)
    print(daemon.pid, flush=True)
    with suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    keep(Path(sys.argv[2]), sys.argv[3:])
