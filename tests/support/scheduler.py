"""A scheduler that does only what a test tells it to, including running the real bootstrap as a plain process."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from shim.backends.protocol import Address, Cluster, QueueFullError
from shim.errors import SchedulerError
from shim.formats.states import JobView, Phase
from shim.job.directory import BOOTSTRAP, BUSYBOX
from shim.job.exits import explain_exit


class ScriptedScheduler:
    def __init__(self, directory=None, shell="/bin/sh"):
        self.directory, self.shell = directory, shell
        self.submitted = []
        self.queue, self.past = {}, {}  # by token and job
        self.calls = []
        self.down = set()  # the calls that fail
        self.started = []
        self.room = None  # the most jobs that the queue takes
        self.before_change = lambda: None  # it may raise

    # What the launcher calls

    def _answer(self, call):
        self.calls.append(call)
        if call in self.down:
            raise SchedulerError("Cannot reach the schedd: no answer")

    def address(self):
        return Address("scripted", None)

    def admit(self, needs):
        return needs

    def submit(self, jobs):
        self.before_change()
        self._answer("submit")
        if self.room is not None and len(self.queue) + jobs.count > self.room:
            raise QueueFullError("The queue is full.")
        self.submitted.append(jobs)
        self.queue.update({(jobs.token, job): JobView(Phase.IDLE) for job in range(jobs.count)})
        self._answer("reply to submit")

    def supervise(self, job):
        raise SchedulerError("this site allows no local universe")

    def poll(self, run):
        self._answer("poll")
        clusters, foreign = {}, {jobs.token for jobs in self.submitted if jobs.run != run}
        for (token, job), view in self.queue.items():
            if token not in foreign:
                clusters.setdefault(token, Cluster()).jobs[job] = view
        return clusters

    def history(self, token, jobs, since):
        self._answer("history")
        return {job: self.past[token, job] for job in jobs if (token, job) in self.past}

    def cancel(self, token, jobs=None):
        self.before_change()
        self._answer("cancel")
        for key in [key for key in self.queue if key[0] == token and (jobs is None or key[1] in jobs)]:
            self.leave(key, JobView(Phase.REMOVED, reason="Removed."))

    def explain_idle(self, token):
        return "Nothing to fix."

    def close(self):
        pass

    # What a test calls

    def leave(self, key, view=None):
        del self.queue[key]
        if view:
            self.past[key] = view

    def start(self, job=0, env=None, under=(), batch=-1):
        """Start a job in a fresh scratch directory, as a worker would. `under` is a command that wraps it."""
        jobs = self.submitted[batch]
        scratch = Path(tempfile.mkdtemp(dir=self.directory))
        shutil.copytree(jobs.directory, scratch, dirs_exist_ok=True)
        (scratch / Path(jobs.s5cmd).name).symlink_to(jobs.s5cmd)
        if jobs.busybox and not (scratch / BUSYBOX).exists():
            (scratch / BUSYBOX).symlink_to(jobs.busybox)
        for script in scratch.rglob("*.sh"):
            script.write_text(script.read_text().replace("/bin/sh", self.shell))
        self.queue[jobs.token, job] = JobView(Phase.RUNNING, host="worker")
        with (scratch / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                [*under, self.shell, f"./{BOOTSTRAP}", jobs.plan(job), str(job)],
                cwd=scratch,
                env={"PATH": os.defpath, "_CONDOR_SCRATCH_DIR": str(scratch), **(env or {})},
                stderr=stderr,
                start_new_session=True,
            )
        process.key, process.scratch = (jobs.token, job), scratch
        self.started.append(process)
        return process

    def finish(self, process, requeue=False):
        """Wait for a job, take it out of the queue or put it back, and return the bootstrap's exit code."""
        code = process.wait(timeout=100)
        cause, reason = explain_exit(code, (process.scratch / "stderr").read_text())
        if requeue:
            self.queue[process.key] = JobView(Phase.IDLE)
        elif process.key in self.queue:
            self.leave(process.key, JobView(Phase.ENDED, host="worker", cause=cause, reason=reason))
        return code

    def run(self, job=0, requeue=False, **manner):
        return self.finish(self.start(job, **manner), requeue)

    def stop_all(self):
        for process in self.started:
            process.terminate()
            process.wait()


def processes_in(directory):
    """A job's, wherever in the tree of processes they are."""
    return [
        each
        for each in psutil.process_iter(["cwd", "cmdline", "name"])
        if Path(each.info["cwd"] or "/").is_relative_to(directory)
    ]
