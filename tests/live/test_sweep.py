"""The programs and file writes of a typical task fail in turn. No outcome may be a false success.

A seccomp filter has the kernel fail the Nth program that the job starts, its Nth file write, or every write from the
Nth on. `make test` tries a few seeded points, and `-m long` all of them. SWEEP_SEED changes the data.
"""

import hashlib
import os
import random
import shutil
import sys
from collections import Counter

import pytest

import shim
from shim.job.exits import Exit
from tests.support import saboteur
from tests.support.needs import unavailable

SEED = int(os.environ.get("SWEEP_SEED", "1"))
# It checks its own steps, so whatever it reports as done is done.
SCRIPT = """set -e; mkdir -p out/void; cat in/a in/b parts code/c >out/all; cp code/tool out/; ln -s all out/link
cat parts >sent.txt; echo "$SECRET" >n.log; echo said"""


class Work:
    def __init__(self, store, scheduler, tmp_path):
        self.store, self.scheduler, self.count_file = store, scheduler, tmp_path / "count"
        self.pool = shim.Executor(transfer_tries=1)

    def run(self, manner, victim):
        """The outcome, and how many calls of that manner the job made."""
        self.pool.name = f"{manner}-{victim}"  # a new Executor would cost more than the job
        jobs = self.submit(self.pool.name)
        under = [sys.executable, "-IS", saboteur.__file__, manner, str(victim), self.count_file]
        process = self.scheduler.start(under=under)
        code = self.scheduler.finish(process)
        has_succeeded = [self.judge(job) for job in jobs]
        shutil.rmtree(process.scratch, ignore_errors=True)
        outcome = "success" if all(has_succeeded) else "retry" if code in (80, 81, 82, 83, 84, 90) else "failure"
        return outcome, int(self.count_file.read_text())

    def judge(self, job):
        status = job.wait()
        marker = self.store.get(f"{status.workdir}.exitcode")
        if status.state != "succeeded":
            assert marker not in (b"0", b""), job.id
            return False
        assert marker == b"0", job.id
        assert job.stdout() == "said\n", job.id
        outputs = job.result().outputs
        files = {name: self.store.get(url) for name, url in outputs.items() if not url.endswith("/")}
        assert files == {name: text.encode() for name, text in self.expected(job).items()}, job.id
        assert outputs.keys() - files.keys() == self.directories, job.id
        assert self.store.outputs(status.workdir) == files.keys() - {"sent.txt"}, job.id
        [modes] = self.store.keys(f"{status.workdir}.shim/modes/")
        manifest = self.store.get(f"{status.workdir}.shim/{modes}/manifest").decode()
        assert all(hashlib.md5(body).hexdigest() in manifest for body in files.values()), job.id
        assert self.store.get(f"{status.workdir}.shim/modes/{modes}").count(b"\n") == self.lines_of_modes, job.id
        return True


class Typical(Work):
    """A rerun with a prefix, a multipart object, a local directory and a secret; and outputs of every kind."""

    directories, lines_of_modes = frozenset(["out", "out/void"]), 3

    def __init__(self, store, scheduler, tmp_path):
        super().__init__(store, scheduler, tmp_path)
        rng = random.Random(SEED)
        a, b, parts, c = (rng.randbytes(rng.randrange(1, 3000)).hex() for _ in range(4))
        store.put("in/a", a)
        store.put("in/b", b)
        store.put_in_parts("parts", parts)
        (code := tmp_path / "code").mkdir()
        (code / "c").write_text(c)
        (code / "tool").write_text("tool")
        (code / "tool").chmod(0o755)
        self.inputs = [f"{store.url}in", f"{store.url}parts", code]
        self.files = {"out/all": a + b + parts + c, "out/link": a + b + parts + c, "out/tool": "tool"}
        self.files |= {"sent.txt": parts, "n.log": "hidden\n"}

    def submit(self, name):
        earlier = self.store.put(f"runs/{name}/task/earlier", "e")
        self.store.put(f"runs/{name}/task/.shim/00-00/manifest", f"shim-manifest 1\nf\t644\t1\t-\t{earlier}\tearlier\n")
        outputs = ["out", "*.log", f"sent.txt={self.store.url}sent/{name}"]
        task = shim.Task(
            image="unused:1", command=SCRIPT, inputs=self.inputs, outputs=outputs, env={"SECRET": "hidden"}
        )
        return [self.pool.submit(task)]

    def expected(self, job):
        return self.files


class SmallPack(Work):
    """Two tasks whose few files go by courier. The first leaves its marker for the second to send."""

    directories, lines_of_modes = frozenset(), 2

    def submit(self, name):
        script = "set -e; cat in in >out; cp in tool; chmod +x tool; echo said"
        tasks = [
            shim.Task(name=n, image="unused:1", command=script, inputs=[f"in={self.store.put(n, n)}"]) for n in "ab"
        ]
        return self.pool.map(tasks, pack=2)

    def expected(self, job):
        return {"out": 2 * job.name, "tool": job.name}


@pytest.fixture(params=[Typical, SmallPack], ids=["typical", "pack"])
def work(request, store, scheduler, tmp_path):
    return request.param(store, scheduler, tmp_path)


def sweep(work, manner, most):
    outcome, points = work.run(manner, 10**6)
    assert outcome == "success"
    assert points > 20
    victims = sorted(random.Random(SEED).sample(range(1, points + 1), min(points, most)))
    outcomes = Counter(work.run(manner, victim)[0] for victim in victims)
    assert outcomes["success"] < len(victims), "no fault had any effect"
    return f"{len(victims)} of {points} points: {dict(outcomes)}"


every_manner = pytest.mark.parametrize("manner", ["program", "write", "disk"])


@every_manner
@pytest.mark.parametrize("shell", ["dash"], indirect=True)
def test_no_failed_step_of_a_sample_gives_a_false_success(work, manner, record_property):
    record_property("sweep", sweep(work, manner, 6))


@pytest.mark.long
@pytest.mark.timeout(1800)
@every_manner
@pytest.mark.parametrize("shell", ["dash", "busybox", "bash"], indirect=True)
def test_no_failed_step_at_all_gives_a_false_success(work, manner, record_property):
    record_property("sweep", sweep(work, manner, 10**6))


FILL = "cat /dev/zero >{} 2>/dev/null"
ON_A_SMALL_DISK = 'mkdir disk && mount -t tmpfs -o size=8m none disk && export _CONDOR_SCRATCH_DIR="$PWD/disk" && {}'


def on_a_small_disk(first="true"):
    if os.system("unshare -Urm true"):
        unavailable("user namespaces are needed to mount a small disk")
    return ["unshare", "-Urm", "sh", "-c", ON_A_SMALL_DISK.format(f'{{ {first}; exec "$@"; }}'), "sh"]


@pytest.mark.parametrize("shell", ["dash", "busybox"], indirect=True)
@pytest.mark.parametrize("phase", ["start", "fetch", "run", "run, for a moment"])
def test_a_full_disk_gives_the_output_or_the_cause_disk(store, submit, scheduler, phase):
    fill = FILL.format('"$TMPDIR/junk"' if phase == "run" else '"$_CONDOR_SCRATCH_DIR/junk"')
    script = f"echo r >o; {fill if phase.startswith('run') else 'true'}; touch $_CONDOR_SCRATCH_DIR/done"
    job = submit(script, inputs=[store.put("in", b"x" * (9 * 2**20 if phase == "fetch" else 1))], outputs=["o"])
    relief = "(until [ -e disk/done ] || ! kill -0 $$; do :; done; rm disk/junk) & :"
    scheduler.run(under=on_a_small_disk({"start": fill, "run, for a moment": relief}.get(phase, "true")))
    status = job.wait()
    found = (status.cause, store.get(f"{status.workdir}.exitcode"))
    is_whole = found == (None, b"0") and store.get(f"{status.workdir}o") == b"r\n"
    assert found == ("disk", b"125") or (phase == "run, for a moment" and is_whole), status


@pytest.mark.parametrize("phase", ["fetch", "run"])
def test_a_disk_that_another_job_filled_costs_the_task_nothing(store, submit, scheduler, tmp_path, phase):
    (ad := tmp_path / "machine.ad").write_text("Disk = 2097152\n")
    script = f"echo r >o; [ ! -e $_CONDOR_SCRATCH_DIR/crowded ] || {FILL.format('$TMPDIR/junk')}"
    job = submit(script, inputs=[store.put("in", b"x" * (9 * 2**20 if phase == "fetch" else 1))], outputs=["o"])
    crowded = {"under": on_a_small_disk("touch disk/crowded"), "env": {"_CONDOR_MACHINE_AD": str(ad)}}
    assert scheduler.run(requeue=True, **crowded) == Exit.DISK
    scheduler.run()
    assert store.get(f"{job.wait().workdir}o") == b"r\n"
