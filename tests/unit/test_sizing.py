"""The rule for requests of `auto`, on made-up distributions, and the requests that it leads to."""

import math
import random
from statistics import mean

import pytest

from shim import InvalidInputError, Task
from shim.backends.condor import machines
from shim.job import requirements_of
from shim.plan.kinds import kinds_of
from shim.plan.sizing import MOST_RERUNS, PATIENCE_SECONDS, PILOTS, Pilots, first_request, memory_for, room
from shim.settings import load_settings
from shim.task import GIB, MIB

GENEROUS = 2 * GIB
PEAKS = {
    "narrow": lambda rng: rng.gauss(300, 20),
    "skewed": lambda rng: rng.lognormvariate(5.3, 0.6),
    "heavy-tailed": lambda rng: 80 * rng.paretovariate(1.7),
    "a small second hump": lambda rng: rng.gauss(1000, 50) if rng.random() < 0.03 else rng.gauss(100, 10),
    "two equal humps": lambda rng: rng.gauss(1000, 50) if rng.random() < 0.5 else rng.gauss(100, 10),
    "above the generous request": lambda rng: rng.gauss(6000, 500),
}


def needs(**fields):
    settings = load_settings(**fields.pop("settings", {}))
    return requirements_of(Task(image="unused:1", command="true", **fields), settings).with_default_disk(0, settings)


def reserved(first, peaks):
    """In all, by tasks that each climb the real steps until they fit; and the share of them that ran again."""
    steps = [step * MIB for step in needs(memory="auto").starting_at(first, 0).memory_steps]
    climbs = [steps[: 1 + sum(step < peak for step in steps)] for peak in peaks]
    return sum(map(sum, climbs)), mean(len(each) > 1 for each in climbs)


@pytest.mark.parametrize("shape", PEAKS)
@pytest.mark.parametrize("samples", [PILOTS, 200])
def test_the_rule_reserves_no_more_than_a_safe_guess_and_under_twice_the_best_request(shape, samples):
    """The best is chosen with hindsight, and has no margin."""
    rng = random.Random(1)
    peaks = [PEAKS[shape](rng) * MIB for _ in range(500)]
    chosen = [first_request([memory_for(peak) for peak in rng.sample(peaks, samples)], GENEROUS) for _ in range(30)]
    costs = {request: reserved(request, peaks) for request in {*chosen, *map(memory_for, peaks)}}
    best = min(cost for cost, reruns in costs.values() if reruns <= MOST_RERUNS)
    assert mean(costs[request][0] for request in chosen) <= 2 * best
    assert mean(costs[request][0] for request in chosen) <= 1.05 * costs[memory_for(max(peaks))][0]
    assert mean(costs[request][1] for request in chosen) <= 0.15


@pytest.mark.parametrize(
    ("peaks", "pack", "expected"),
    [
        ([380] * 5, 1, 512),
        ([100, 100, 100, 100, 1000], 1, 256),
        ([100, 100, 100, 1000, 1000], 1, 1536),
        ([100] * 195 + [1000] * 5, 5, 256),
        ([100] * 195 + [1000] * 5, 50, 1536),
        ([0], 1, 128),
    ],
)
def test_a_rare_large_task_does_not_size_the_rest_unless_most_packs_would_hold_one(peaks, pack, expected):
    assert first_request([memory_for(peak * MIB) for peak in peaks], GENEROUS, pack) == expected * MIB


@pytest.mark.parametrize(
    ("pilots", "measured", "expected"),
    [
        (Pilots(), 0, 5),
        (Pilots(), 5, math.inf),
        (Pilots(running=2), 0, 3),
        (Pilots(running=1, succeeded=4), 4, 0),
        (Pilots(queued=1, succeeded=4, quiet_seconds=PATIENCE_SECONDS), 4, math.inf),
        (Pilots(failed=4, succeeded=1), 1, math.inf),
        (Pilots(failed=5), 0, 5),
        (Pilots(running=10, quiet_seconds=PATIENCE_SECONDS), 0, 10),
        (Pilots(running=9, queued=1, quiet_seconds=86400), 0, 0),
    ],
)
def test_the_rest_wait_only_while_that_costs_nothing(pilots, measured, expected):
    assert room(pilots, measured) == expected


@pytest.mark.parametrize("text", ["auto", "Auto", " AUTO "])
def test_auto_is_read_and_stored(text):
    task = Task(command="true", memory=text, disk=text)
    assert task.replace(cpus=2).model_dump()["memory"] == task.disk == "auto"


def test_a_misspelt_request_names_auto():
    with pytest.raises(InvalidInputError, match=r"memory: 'automatic' is not a size .* or as auto\.$"):
        Task(command="true", memory="automatic")


def test_the_generous_request_is_never_more_than_a_machine_or_the_setting_allows():
    small = {"HasDocker": True, "TotalSlotCpus": 4, "TotalSlotMemory": 1500, "TotalSlotDisk": 4 * 2**20}
    too_few_cores = small | {"TotalSlotCpus": 1, "TotalSlotMemory": 64000}
    fitted = machines.admit(needs(memory="auto", disk="auto", cpus=2), [small, too_few_cores], load_settings())
    assert (fitted.memory_steps, fitted.disk_steps) == ((1408,), (3686,))
    assert needs(memory="auto", settings={"max_memory": "1G"}).memory_steps == (1024,)
    assert needs(memory="auto", settings={"max_memory": "9G"}).starting_at(256 * MIB, 0).memory_steps == (
        *(256, 2048, 4096, 8192, 9216),
    )


def test_each_resource_is_capped_by_the_machines_that_have_enough_of_the_other():
    def machine(memory, disk):
        return {"HasDocker": True, "TotalSlotCpus": 1, "TotalSlotMemory": memory * 1024, "TotalSlotDisk": disk * 2**20}

    settings, pool = load_settings(), [machine(512, 20), machine(64, 4000)]
    both = requirements_of(Task(image="unused:1", command="true", memory="auto", disk="auto"), settings)
    fitted = machines.admit(both.with_default_disk(50 * GIB, settings), pool, settings)
    assert fitted.memory_steps[-1] == 64 * 1024
    assert fitted.disk_steps[::6] == (108 * 1024, 3600 * 1024)
    assert len(machines.admit(needs(memory="auto", disk="100G"), pool, settings).disk_steps) == 3
    assert machines.admit(needs(memory="auto"), [], settings).memory_steps[-1] == 16 * 1024


def kinds(*scripts, **fields):
    fields = {"image": "unused:1", "memory": "auto"} | fields
    return set(kinds_of(Task(name=f"t{n}", script=script, **fields) for n, script in enumerate(scripts)).values())


def test_a_kind_goes_by_the_command_and_not_by_its_data():
    assert len(kinds("SEED=1 ./sim liver", "SEED=2 ./sim heart")) == 1
    assert kinds("./sim liver", "./sim heart") == kinds("./sim lung", "./sim skin")
    assert kinds("bash job_1.sh") == kinds("bash job_2.sh")
    assert kinds("set -eu; STAR x") != kinds("set -eu; wc x")
    assert kinds("./sim") != kinds("./sim", cpus=4)
    assert not kinds("./sim", memory="1G")
