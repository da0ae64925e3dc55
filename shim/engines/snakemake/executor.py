"""Submitting, watching and cancelling a workflow's jobs. One start of Snakemake is one run of the shim."""

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

import shim
from shim.engines.snakemake import failures
from shim.engines.snakemake.storage import forget_what_was_absent, read_logs
from shim.engines.snakemake.tasks import task_of


class Executor(RemoteExecutor):  # type: ignore[misc]  # the interface ships no types
    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The shim cannot make one job wait for another. Leave out --immediate-submit.")
        if self.executor_settings.pack < 1:
            raise WorkflowError("--shim-pack counts the jobs that run in turn. Give 1 or more.")
        self._warnings: set[str] = set()
        name = f"snakemake-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        try:
            self._pool = shim.Executor(name, profile=self.executor_settings.profile or None)
            self._endpoint = self._pool.s3.meta.endpoint_url
        except shim.ShimError as error:
            raise WorkflowError(str(error)) from None
        self.logger.info(f"The jobs belong to the run {name}. Follow them with `shim status {name}`.")

    # Submitting

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        """A job that cannot be submitted fails by itself: an exception here would cancel all that are running."""
        tasks = {}
        for job in jobs:
            self.run_job_pre(job)
            try:
                tasks[job] = self._task_of(job)
            except shim.ShimError as error:
                self._report_refusal(job, error)
        if tasks:
            self._submit(tasks)

    def _submit(self, tasks: "dict[Any, shim.Task]") -> None:
        try:
            handles = self._pool.map(tasks.values(), pack=self.executor_settings.pack)
        except shim.ShimError as error:
            by_request: defaultdict[object, dict[Any, shim.Task]] = defaultdict(dict)
            for job, task in tasks.items():
                by_request[task.image, task.cpus, task.gpus, task.memory, task.disk, task.submit][job] = task
            if isinstance(error, shim.InvalidInputError) and len(by_request) > 1:
                for alike in by_request.values():  # one request that no machine can meet has stopped them all
                    self._submit(alike)
            else:
                for job in tasks:
                    self._report_refusal(job, error)
        else:
            for job, handle in zip(tasks, handles, strict=True):
                self.report_job_submission(SubmittedJobInfo(job, external_jobid=handle.id, aux={"handle": handle}))

    def _task_of(self, job: Any) -> "shim.Task":
        variables = dict(self.envvars())
        if variables.get("SNAKEMAKE_STORAGE_S3_ENDPOINT_URL", "").rstrip("/") == self._endpoint:
            del variables["SNAKEMAKE_STORAGE_S3_ENDPOINT_URL"]  # the job is given this store's address for workers
        task = task_of(
            job, self.format_job_exec(job), self.workflow.remote_execution_settings.container_image, variables
        )
        if not job.is_group() and job.container_img_url and not job.container_img:
            self._warn_once(
                f"Rule {job.name} runs in {task.image}, not in its `container:`. To run it in another image that has "
                "Snakemake, set its resource container_image."
            )
        return task

    def get_job_exec_prefix(self, job: Any) -> str:
        # Snakemake dies without a user name, and under Docker the job's uid is in no passwd file.
        return 'export USER="${USER:-snakemake}"'

    def additional_general_args(self) -> str:
        return "--directory ."  # it comes after the launcher's own, which is a path that no worker has

    def _report_refusal(self, job: Any, error: Exception) -> None:
        self.report_job_error(SubmittedJobInfo(job), f"Not submitted. {error}")

    # Watching

    async def check_active_jobs(self, active_jobs: Sequence[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        ended = set()
        try:
            if active_jobs:
                self._pool.poll()
            for info in active_jobs:
                if self._report(info):
                    ended.add(info.external_jobid)
        except shim.StoreError as error:
            self._warn_once(f"Cannot check on the jobs, and will keep trying. {error}")
        for info in active_jobs:
            if info.external_jobid not in ended:
                yield info

    def _report(self, info: SubmittedJobInfo) -> bool:
        """Tell Snakemake what has become of a job. Returns whether it has ended."""
        handle: shim.Job = info.aux["handle"]
        status = handle.status()
        if not status.state.is_final:
            if status.reason:
                self._warn_once(f"{status.address} is {status.state}. {status.reason}")
            return False
        forget_what_was_absent(self.dag, info.job)
        if status.state is shim.State.SUCCEEDED:
            self.report_job_success(info)
        else:
            self.report_job_error(info, failures.explain(status, handle.stderr(), read_logs(info.job)))
        return True

    def print_job_error(self, job_info: SubmittedJobInfo, msg: str | None = None, **kwargs: Any) -> None:
        if job_info.job.is_group():  # a group's own report drops the message
            self.logger.error(msg)
        job_info.job.log_error(msg, **kwargs)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self.logger.warning(message)

    # Stopping

    def cancel_jobs(self, active_jobs: Sequence[SubmittedJobInfo]) -> None:
        """The whole run, since `active_jobs` lacks those that are being submitted or checked at this moment."""
        with suppress(shim.InvalidInputError):  # nothing was ever submitted
            self._pool.cancel(self._pool.attach(self._pool.name))

    def shutdown(self) -> None:
        super().shutdown()
        try:
            self.cancel_jobs([])  # Snakemake is about to delete the sources that a job would need
            self._pool.shutdown()
        except shim.ShimError as error:
            self.logger.warning(f"Jobs may be left in the queue: run `shim cancel {self._pool.name}`. {error}")
