"""The work: three steps. Every execution of the first makes another output, so that a child shows which one it read."""

import json
import random

import yaml

from benchmarks.bench import SHIM, Bench, output
from benchmarks.chaos.table import Table
from shim.settings import load_settings
from shim.store.client import Store

GROUP_SIZE = 4
MAKE = """
cat in >out; sleep {{pause}}; cat in /proc/sys/kernel/random/uuid >>out
exit "$SHIM_ROW_code"
"""


class Pipeline(Table):
    def __init__(self, bench: Bench, chance: random.Random, name: str, count: int) -> None:
        super().__init__(bench, chance, name, count)
        self.groups = {task: f"g{number // GROUP_SIZE}" for number, task in enumerate(self.inputs)}
        header, *rows = (table := self.directory / "tasks.csv").read_text().splitlines()
        table.write_text("\n".join([f"{header},group", *map(",".join, zip(rows, self.groups.values(), strict=True))]))
        steps = {
            "make": {"inputs": f"in=s3://data/{name}/{{{{name}}}}", "script": MAKE},
            "use": {"inputs": "step://make/out", "script": "cp out seen"},
            "join": {"gather": "group", "inputs": "step://use/seen", "script": "cat use/*/seen >all"},
        }
        (self.directory / "pipeline.yaml").write_text(yaml.safe_dump({"steps": steps}, sort_keys=False))
        spoilt = {self.groups[task] for task, code in self.codes.items() if code}
        self.expected = {f"make.{task}": "failed" if code else "succeeded" for task, code in self.codes.items()}
        self.expected |= {f"use.{task}": "blocked" if code else "succeeded" for task, code in self.codes.items()}
        self.expected |= {f"join.{g}": "blocked" if g in spoilt else "succeeded" for g in self.groups.values()}

    @property
    def words(self) -> list[str]:
        return [str(self.directory / "pipeline.yaml"), "--each", str(self.directory / "tasks.csv")]

    def tasks_left(self, ended: set[str]) -> int:
        return sum(state != "blocked" and task not in ended for task, state in self.expected.items())

    def findings(self) -> dict[str, int]:
        statuses = {s["task"]: s for s in map(json.loads, output(*SHIM, "status", self.name, "--json").splitlines())}
        store = Store(load_settings())

        def read(task: str, name: str) -> bytes:
            return store.read(statuses[task]["workdir"] + name, 2**24)

        def joined(group: str) -> bytes:
            return b"".join(made[task] for task in sorted(made, key=lambda t: f"{t}/") if self.groups[task] == group)

        made = {task: read(f"make.{task}", "out") for task, code in self.codes.items() if not code}
        whole = {g for g in self.groups.values() if self.expected[f"join.{g}"] == "succeeded"}
        blocked = [task for task, state in self.expected.items() if state == "blocked"]
        return {
            "tasks in another state than their due": sum(statuses[t]["state"] != s for t, s in self.expected.items()),
            "children that started without their parent": sum(bool(read(task, ".command.begin")) for task in blocked),
            "partial outputs": sum(out[:-37] != self.inputs[task] * 2 for task, out in made.items()),
            "children that read another output than the stored one": (
                sum(read(f"use.{task}", "seen") != out for task, out in made.items())
                + sum(read(f"join.{group}", "all") != joined(group) for group in whole)
            ),
        }
