"""Which of a directory's files were fetched, so that a later fetch can tell them from the user's own."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from shim.errors import InvalidInputError
from shim.formats import FORMAT, RunKeys
from shim.job import StateDirectory

_LEDGERS = f"fetched.{FORMAT}"
_SCHEMA = """CREATE TABLE IF NOT EXISTS files (name PRIMARY KEY, md5, token, task, folder, is_result);
CREATE INDEX IF NOT EXISTS by_task ON files (task);
CREATE TABLE IF NOT EXISTS batches (token PRIMARY KEY, root, run)"""


class Fetched(NamedTuple):
    md5: str  # empty for a directory
    token: str = ""  # of the attempt's batch
    task: str = ""  # empty for a checkpoint
    folder: str = ""  # the task's, inside the directory
    is_result: bool = False  # and not a failure's file


class Trace(NamedTuple):
    """Where a fetched file came from."""

    md5: str
    token: str
    task: str
    run: RunKeys


@dataclass(frozen=True)
class Ledger:
    home: Path
    _table: sqlite3.Connection

    def of_tasks(self, tasks: Iterable[str]) -> list[tuple[Path, Fetched]]:
        """Those that are still there."""
        rows = (row for task in tasks for row in self._table.execute("SELECT * FROM files WHERE task = ?", [task]))
        return [(self.home / name, Fetched(*rest)) for name, *rest in rows if (self.home / name).exists()]

    def has(self, path: Path, md5: str) -> bool:
        return any(self._table.execute("SELECT 1 FROM files WHERE name = ? AND md5 = ?", [self._name(path), md5]))

    def add(self, path: Path, fetched: Fetched) -> None:
        self._table.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", [self._name(path), *fetched])

    def add_batches(self, run: RunKeys, tokens: Iterable[str]) -> None:
        self._table.executemany(
            "REPLACE INTO batches VALUES (?, ?, ?)", [(each, run.root, run.name) for each in tokens]
        )

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.home))


@contextmanager
def ledger_of(state: StateDirectory, home: Path) -> Iterator[Ledger]:
    """It is kept in the state directory, and locked while it is open."""
    path = state.subdirectory(_LEDGERS) / _name_for(home)
    try:
        with FileLock(f"{path}.lock"), closing(sqlite3.connect(path)) as table:
            table.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
            try:
                yield Ledger(home, table)
            finally:
                table.commit()
    except sqlite3.Error as error:
        raise InvalidInputError(f"Cannot use {path}: {error}. Make room there, or delete it.") from None


def _name_for(home: Path) -> str:
    return hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:24]


def traces_at(state: StateDirectory, file: Path) -> list[Trace]:
    """Of what was fetched to that path, the nearest directory's first."""
    file = file.resolve()
    ledgers = ((state.path / _LEDGERS / _name_for(home), str(file.relative_to(home))) for home in file.parents)
    return [trace for path, name in ledgers for trace in _traces(path, "name", name)]


def traces_of(state: StateDirectory, md5: str) -> list[Trace]:
    """Of every file that was fetched with that content."""
    ledgers = (path for path in state.path.glob(f"{_LEDGERS}/*") if not path.suffix)
    return [trace for path in ledgers for trace in _traces(path, "md5", md5)]


def _traces(ledger: Path, column: str, value: str) -> list[Trace]:
    query = f"SELECT md5, token, task, root, run FROM files JOIN batches USING (token) WHERE {column} = ?"
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{ledger.as_uri()}?mode=ro", uri=True)) as table:
        return [Trace(md5, token, task, RunKeys(*run)) for md5, token, task, *run in table.execute(query, [value])]
    return []
