"""Runs a job, and makes the kernel fail one of its programs or file writes. It knows nothing of the bootstrap.

    python saboteur.py MANNER N REPORT COMMAND...

MANNER is `program` (the Nth exec fails), `write` (the Nth write to a file below the working directory finds the disk
full) or `disk` (it stays full from the Nth on). REPORT receives the count of such calls.
It needs Linux 5.5, and no privilege.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import socket
import struct
import sys
from contextlib import suppress

# The number of seccomp itself, and of each call that is watched.
CALLS = {
    "x86_64": (
        317,
        {59: "exec", 326: "copy", 257: "open", 83: "make", 258: "make"} | dict.fromkeys([1, 18, 20, 40], "write"),
    ),
    "aarch64": (277, {221: "exec", 285: "copy", 56: "open", 34: "make"} | dict.fromkeys([64, 68, 66, 71], "write")),
}
RECEIVE, SEND = 0xC0502100, 0xC0182101
NOTIFY, ALLOW, CONTINUE = 0x7FC00000, 0x7FFF0000, 1
AT_FDCWD = -100


def install_filter():
    """Returns the descriptor on which the kernel asks about this process and all its descendants."""
    seccomp, watched = CALLS[platform.machine()]
    jumps = [(0x15, len(watched) - at, 0, number) for at, number in enumerate(watched)]
    steps = [(0x20, 0, 0, 0), *jumps, (0x06, 0, 0, ALLOW), (0x06, 0, 0, NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(38, 1, 0, 0, 0)  # no new privileges
    listener = libc.syscall(seccomp, 1, 8, struct.pack("HP", len(steps), ctypes.addressof(code)))
    assert listener >= 0, os.strerror(ctypes.get_errno())
    return listener


def path_at(pid, address):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(address)
        return os.path.join(os.readlink(f"/proc/{pid}/cwd"), os.fsdecode(memory.read(4096).partition(b"\0")[0]))


def is_counted(manner, kind, pid, arguments):
    if (manner == "program") != (kind == "exec"):
        return False
    if kind == "exec":
        return os.access(path_at(pid, arguments[0]), os.X_OK)  # and not a guess along PATH
    if kind in ("write", "copy"):
        path = os.readlink(f"/proc/{pid}/fd/{arguments[2 if kind == 'copy' else 0]}")
        return path.startswith(os.getcwd()) and os.path.isfile(path)
    path = path_at(pid, arguments[ctypes.c_int(arguments[0]).value == AT_FDCWD])
    is_new = (kind == "make" or arguments[2] & os.O_CREAT) and not os.path.lexists(path)
    return bool(is_new) and path.startswith(os.getcwd())


def main():
    manner, victim, report, *command = sys.argv[1:]
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        socket.send_fds(theirs, [b"."], [install_filter()])
        os.execvp(command[0], command)
    [listener] = socket.recv_fds(ours, 1, 1)[1]
    ended, count = os.pidfd_open(child), -1 if manner == "program" else 0  # the first exec is the job's own
    doomed = None
    while ended not in select.select([listener, ended], [], [])[0]:
        with suppress(OSError):  # the caller was killed meanwhile
            request = bytearray(80)
            fcntl.ioctl(listener, RECEIVE, request)
            number, pid, _, call, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
            kind = CALLS[platform.machine()][1][call]
            fails = kind == "exec" and pid == doomed  # or a shell would find the program further along PATH
            with suppress(OSError):
                if not fails and is_counted(manner, kind, pid, arguments):
                    count += 1
                    fails = count == int(victim) or (manner == "disk" and count > int(victim))
                    doomed = pid if fails and kind == "exec" else doomed
            error = -(errno.ENOMEM if manner == "program" else errno.ENOSPC) * fails
            fcntl.ioctl(listener, SEND, struct.pack("QqiI", number, 0, error, 0 if fails else CONTINUE))
    with open(report, "w") as file:
        file.write(str(count))
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    main()
