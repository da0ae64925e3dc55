"""Who jobs run as. As on a pool, that is never root."""

import os
import pwd
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shim.job.directory import StateDirectory


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @staticmethod
    def for_jobs(state: StateDirectory) -> "Account":
        """The launcher's own. Root takes that of the state directory's owner, or else `nobody`."""
        if os.geteuid() != 0:
            return Account(os.geteuid(), os.getegid())
        if state.path.exists() and (owner := state.path.stat()).st_uid != 0:
            return Account(owner.st_uid, owner.st_gid)
        nobody = pwd.getpwnam("nobody")
        return Account(nobody.pw_uid, nobody.pw_gid)

    @property
    def is_borrowed(self) -> bool:
        return self.uid != os.geteuid()

    @property
    def popen_options(self) -> dict[str, Any]:
        return {"user": self.uid, "group": self.gid, "extra_groups": []} if self.is_borrowed else {}

    def can(self, *command: str | Path) -> bool:
        done = subprocess.run(command, capture_output=True, cwd="/", check=False, **self.popen_options)
        return done.returncode == 0

    def take(self, tree: Path) -> None:
        # The top goes last, so that the account cannot swap a path while root works on it.
        for path in (*tree.rglob("*"), tree) if self.is_borrowed else ():
            os.chown(path, self.uid, self.gid, follow_symlinks=False)
