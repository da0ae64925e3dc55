"""The `shim` command in a process of its own, forked from one that has already spent a second on its imports."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from shim.cli import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["shim.cli.launch", "shim.cli.outcome"])


def _become_the_command(argv, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = argv
    main()


def run_shim(args, cwd, env, timeout):
    argv = ["shim", *map(str, args)]
    with TemporaryDirectory() as directory:
        streams = [Path(directory, name) for name in ("out", "err")]
        process = _forks.Process(target=_become_the_command, args=(argv, cwd, env, streams))
        process.start()
        try:
            process.join(timeout)
            printed = [path.read_text() for path in streams]
            assert process.exitcode is not None, f"{argv} still runs after {timeout} s, and said: {printed[1]}"
        finally:
            process.kill()
    return subprocess.CompletedProcess(argv, process.exitcode, *printed)
