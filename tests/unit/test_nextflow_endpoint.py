"""The Batch endpoint through boto3's own client, over an executor that only takes notes."""

import asyncio
import hashlib
import json
import threading
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path

import boto3
import pytest
from botocore import UNSIGNED, auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import ClientError, EndpointConnectionError

from shim import Cause, InvalidInputError, SchedulerError, State, Status, StoreError
from shim.engines.nextflow import objects, preparation, queue
from shim.engines.nextflow.batch import DEFAULT_QUEUE, BatchService
from shim.engines.nextflow.endpoint import MAX_REQUEST_BYTES, serving

KEYS = ReadOnlyCredentials("the-key", "the-secret", None)
SUBMISSION = {"jobName": "job", "jobQueue": DEFAULT_QUEUE, "jobDefinition": "nf-image:1"}


@dataclass
class NotedJob:
    name: str
    now: Status

    def status(self):
        return self.now

    def become(self, state, **fields):
        self.now = replace(self.now, state=state, **fields)


class NotingExecutor:
    s3 = None

    def __init__(self, name):
        self.name, self.maps, self.jobs, self.troubles = name, [], {}, []
        self.may_map = threading.Event()
        self.may_map.set()

    def map(self, tasks):
        self.maps.append(tasks)
        self.may_map.wait()
        self.poll()
        if any(task.name.startswith("bad") for task in tasks):
            raise InvalidInputError("No machine fits.")
        for task in tasks:
            self.jobs[task.name] = NotedJob(
                task.name, Status(run=self.name, task=task.name, state=State.RUNNING, workdir="")
            )
        return [self.jobs[task.name] for task in tasks]

    def poll(self):
        if self.troubles:
            raise self.troubles.pop()

    def attach(self, _):
        return list(self.jobs.values())

    def cancel(self, jobs):
        for job in jobs:
            job.become(State.CANCELLED)

    def shutdown(self, cancel_futures):
        self.cancel(self.jobs.values() if cancel_futures else [])


def until(condition):
    while not (found := condition()):
        time.sleep(0.01)
    return found


class Endpoint:
    def __init__(self, notes):
        self.notes, self.objects, self.has_hook = notes, {}, True
        self.executors = {None: NotingExecutor("run"), "gpu": NotingExecutor("run-gpu")}
        self.executor, self.batch = self.executors[None], BatchService("run", self.open_executor, notes)

    def open_executor(self, _, profile):
        if profile not in self.executors:
            raise InvalidInputError(f"No profile is named {profile!r}.")
        return self.executors[profile]

    def connect(self, key=KEYS.access_key, secret=KEYS.secret_key, **config):
        config = Config(retries={"total_max_attempts": 1}, **config)
        return boto3.client("batch", "eu-west-1", None, True, None, self.url, key, secret, config=config)

    def register(self, **container):
        return self.client.register_job_definition(
            jobDefinitionName="nf-image",
            type="container",
            parameters={"nf-token": "t"},
            containerProperties={"image": "debian:12", "command": ["true"], **container},
        )

    def submit(self, **request):
        return self.client.submit_job(**SUBMISSION | request)["jobId"]

    def reaches(self, job_id, status):
        def look():
            detail = self.detail(job_id)
            return detail["status"] == status and detail

        return until(look)

    def post(self, body, *, signed_body=None, hash_header=False, path="/v1/submitjob"):
        signed_body = signed_body or body
        headers = {"X-Amz-Content-SHA256": hashlib.sha256(signed_body).hexdigest()} if hash_header else {}
        request = AWSRequest("POST", self.url + path, headers, signed_body)
        auth.SigV4Auth(KEYS, "batch", "us-east-1").add_auth(request)
        connection = HTTPConnection(self.url.removeprefix("http://"))
        connection.request("POST", path, body, dict(request.headers))
        with connection.getresponse() as response:
            return response.status

    def read_text(self, _, url):
        """Where Nextflow has written a wrapper, its hook has written notes."""
        if self.has_hook and not (notes := self.notes / f"{''.join(url.split('/')[-3:-1])}.json").exists():
            notes.write_text("{}")
        return self.objects.get(url, "### name: 'STEP (1)'" if url.endswith("/.command.run") else None)

    def task_of(self, wrapper="", notes=None, **request):
        """The task of a job with this wrapper, or the reason why it has none."""
        self.objects["s3://work/ab/cd/.command.run"] = wrapper
        if notes:
            (self.notes / "abcd.json").write_text(json.dumps(notes))
        job_id = self.submit(containerOverrides=launch_of("s3://work/ab/cd"), **request)
        until(lambda: self.detail(job_id)["status"] != "RUNNABLE")
        return self.detail(job_id).get("statusReason") or self.executor.maps[-1][0]

    def detail(self, job_id):
        (detail,) = self.client.describe_jobs(jobs=[job_id])["jobs"]
        return detail

    def nothing_was_submitted(self):
        self.reaches(self.submit(jobName="proof"), "RUNNING")
        return list(self.executor.jobs) == ["proof-1"]


@pytest.fixture
def endpoint(monkeypatch, tmp_path):
    monkeypatch.setattr(queue, "TURN_SECONDS", 0.01)
    monkeypatch.setattr(queue, "SUBMIT_PAUSES", (0.01, 0.01))
    served, loop, stack = Endpoint(tmp_path), asyncio.new_event_loop(), AsyncExitStack()
    monkeypatch.setattr(objects, "read_text", served.read_text)
    monkeypatch.setattr(objects, "write_text", lambda _, url, text: served.objects.update({url: text}))
    served.url = loop.run_until_complete(stack.enter_async_context(serving(served.batch, KEYS)))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    served.client = served.connect()
    served.register()
    yield served
    asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    served.executor.may_map.set()
    served.batch.close()


def launch_of(workdir):
    script = f'trap "aws s3 cp .command.log {workdir}/.command.log" EXIT; aws s3 cp {workdir}/.command.run - | bash'
    return {"command": ["bash", "-o", "pipefail", "-c", script]}


def test_the_requests_of_a_real_nextflow_become_its_tasks(endpoint, monkeypatch):
    monkeypatch.setattr(preparation, "disk_for", lambda *_: "8G")
    for request in json.loads((Path(__file__).parents[1] / "data/nextflow/requests.json").read_text()):
        assert endpoint.post(json.dumps(request["body"]).encode(), path=request["path"]) == 200
    endpoint.reaches("run/TOTAL-3", "RUNNING")
    tasks = [task for tasks in endpoint.executor.maps for task in tasks]
    assert [task.name for task in tasks] == ["COUNT_2-1", "COUNT_1-2", "TOTAL-3"]
    assert {(task.memory, task.disk, task.env["SHIM_STEP"]) for task in tasks} == {(2**28, 2**33, "STEP")}
    assert tasks[2].workdir == "s3://bucket/runs/nextflow-work/07/0f799fd686264f073a40397709b55d/"


def test_a_definition_is_found_again_by_its_token(endpoint):
    assert endpoint.register()["revision"] == 2
    found = endpoint.client.describe_job_definitions(jobDefinitionName="nf-image")["jobDefinitions"]
    assert [(each["revision"], each["status"], each["parameters"]) for each in found] == [
        (revision, "ACTIVE", {"nf-token": "t"}) for revision in (1, 2)
    ]
    assert endpoint.client.describe_job_definitions(jobDefinitionName="other")["jobDefinitions"] == []


def test_a_job_becomes_a_task_in_its_queues_profile(endpoint):
    def needs(**amounts):
        return [{"type": kind, "value": str(amount)} for kind, amount in amounts.items()]

    endpoint.register(
        resourceRequirements=needs(VCPU=1, MEMORY=1024),
        environment=[{"name": "A", "value": "old"}, {"name": "API_TOKEN", "value": "hush-hush"}],
        volumes=[{"name": "vol-1", "host": {"sourcePath": "/site/refs"}}],
        mountPoints=[{"sourceVolume": "vol-1", "containerPath": "/refs", "readOnly": True}],
        linuxParameters={"tmpfs": [{"containerPath": "/fast", "size": 64}]},
    )
    overrides = {"resourceRequirements": needs(VCPU=4, GPU=2), "environment": [{"name": "A", "value": "$(new)"}]}
    job_id = endpoint.submit(
        jobQueue="gpu",
        jobDefinition="nf-image:2",
        containerOverrides=launch_of("s3://work/ab/cd") | overrides,
        timeout={"attemptDurationSeconds": 90},
        tags={"shim-disk": "50 GB"},
    )
    assert endpoint.reaches(job_id, "RUNNING") == {"jobId": "run-gpu/job-1", "status": "RUNNING", "container": {}}
    ((task,),) = endpoint.executors["gpu"].maps
    assert (task.cpus, task.gpus, task.memory, task.disk, task.time) == (4, 2, 2**30, 50 * 2**30, 90)
    assert (task.env, task.secrets, task.scratch) == ({"SHIM_STEP": "STEP", "A": "$(new)"}, ("API_TOKEN",), ("/fast",))
    assert [(each.source, each.target, each.read_only) for each in task.mounts] == [("/site/refs", "/refs", True)]
    assert (task.workdir, task.own_markers) == ("s3://work/ab/cd/", True)


def test_what_the_pool_cannot_give_is_said_once(endpoint, capsys):
    for _ in range(2):
        endpoint.register(
            privileged=True,
            readonlyRootFilesystem=False,
            ulimits=[{"name": "nofile", "softLimit": 1, "hardLimit": 2}],
        )
    assert capsys.readouterr().err == "warning: The pool cannot give privileged, ulimits. Jobs run without.\n"


def test_waiting_jobs_share_a_submit_and_a_bad_one_fails_alone(endpoint):
    endpoint.executor.may_map.clear()
    endpoint.submit(jobName="first")
    until(lambda: endpoint.executor.maps)
    ids = {name: endpoint.submit(jobName=name) for name in ("a", "bad", "b", "c", "unwanted")}
    endpoint.client.terminate_job(jobId=ids["unwanted"], reason="Killed")
    endpoint.executor.may_map.set()

    assert "No machine fits." in endpoint.reaches(ids["bad"], "FAILED")["statusReason"]
    assert "before it was submitted" in endpoint.reaches(ids["unwanted"], "FAILED")["statusReason"]
    for name in "abc":
        endpoint.reaches(ids[name], "RUNNING")
    assert [task.name for task in endpoint.executor.maps[1]] == ["a-2", "bad-3", "b-4", "c-5"]


def test_a_repeated_request_gives_the_same_job(endpoint):
    first, again, other = (endpoint.submit(containerOverrides=launch_of(f"s3://work/{key}")) for key in "aab")
    assert first == again != other


@pytest.mark.parametrize(
    ("state", "fields", "status", "container"),
    [
        (State.QUEUED, {"reason": "Was evicted."}, "RUNNABLE", {}),
        (State.HELD, {"reason": "Held by the user."}, "RUNNABLE", {}),
        (State.SUCCEEDED, {"exit_code": 0}, "SUCCEEDED", {"exitCode": 0}),
        (State.FAILED, {"cause": Cause.COMMAND, "exit_code": 3, "reason": "Exited 3."}, "FAILED", {"exitCode": 3}),
        (State.FAILED, {"cause": Cause.MEMORY, "reason": "Out of memory."}, "FAILED", {"exitCode": 137}),
        (State.FAILED, {"cause": Cause.LOST, "reason": "It left no result."}, "FAILED", {"exitCode": 125}),
    ],
)
def test_states_as_batch_puts_them(endpoint, state, fields, status, container):
    endpoint.reaches(job_id := endpoint.submit(), "RUNNING")
    endpoint.executor.jobs["job-1"].become(state, **fields)
    detail = endpoint.reaches(job_id, status)
    assert detail["container"] == container
    assert detail.get("statusReason", "").startswith(fields.get("reason", ""))


def test_an_outage_fails_no_job(endpoint):
    endpoint.executor.troubles += [SchedulerError("No answer.")] * 2
    endpoint.reaches(job_id := endpoint.submit(), "RUNNING")
    endpoint.executor.troubles += [StoreError("No answer.")] * 5
    endpoint.executor.jobs["job-1"].become(State.SUCCEEDED, exit_code=0)
    assert endpoint.reaches(job_id, "SUCCEEDED")


@pytest.mark.parametrize("trouble", [SchedulerError("No answer."), KeyError("a bug")])
def test_lasting_trouble_ends_the_job_with_its_reason(endpoint, trouble):
    endpoint.executor.troubles += [trouble] * 3
    assert trouble.args[0] in endpoint.reaches(endpoint.submit(), "FAILED")["statusReason"]


def submit_array(endpoint, *members):
    listed = "".join(f"###   - s3\\://work/{member}\n" for member in members)
    endpoint.objects["s3://work/a/rray/.command.run"] = f"### array:\n###   work-dirs:\n{listed}### ...\n"
    return endpoint.submit(containerOverrides=launch_of("s3://work/a/rray"), arrayProperties={"size": len(members)})


def test_each_member_of_an_array_is_a_task_with_its_own_end(endpoint):
    job_id = submit_array(endpoint, "m/0", "m/1", "m/2")
    assert submit_array(endpoint, "m/0", "m/1", "m/2") == job_id
    endpoint.reaches(f"{job_id}:2", "RUNNING")
    tasks = [task for tasks in endpoint.executor.maps for task in tasks]
    assert [task.workdir for task in tasks] == [f"s3://work/m/{index}/" for index in range(3)]
    assert tasks[1].command[-1] == launch_of("s3://work/m/1")["command"][-1]

    endpoint.executor.jobs["job-1:0"].become(State.SUCCEEDED, exit_code=0)
    endpoint.executor.jobs["job-1:1"].become(State.FAILED, cause=Cause.MEMORY)
    assert endpoint.reaches(f"{job_id}:1", "FAILED")["container"] == {"exitCode": 137}
    endpoint.reaches(f"{job_id}:0", "SUCCEEDED")
    assert endpoint.detail(f"{job_id}:2")["status"] == "RUNNING"
    endpoint.client.terminate_job(jobId=job_id, reason="Killed")
    endpoint.reaches(f"{job_id}:2", "FAILED")
    assert endpoint.detail(f"{job_id}:0")["status"] == "SUCCEEDED"


def test_a_success_is_told_only_with_its_empty_directories(endpoint, monkeypatch):
    def refuse(*_):
        raise StoreError("Denied.")

    ids = [endpoint.submit(containerOverrides=launch_of(f"s3://work/{name}")) for name in "ab"]
    endpoint.reaches(ids[1], "RUNNING")
    endpoint.objects |= {f"s3://work/{name}/.command.empty": f"s3://work/{name}/out/\n" for name in "ab"}
    endpoint.executor.jobs["job-1"].become(State.SUCCEEDED, exit_code=0, workdir="s3://work/a/")
    endpoint.reaches(ids[0], "SUCCEEDED")
    assert endpoint.objects["s3://work/a/out/"] == ""
    monkeypatch.setattr(objects, "write_text", refuse)
    endpoint.executor.jobs["job-2"].become(State.SUCCEEDED, exit_code=0, workdir="s3://work/b/")
    assert endpoint.reaches(ids[1], "FAILED")["container"] == {"exitCode": 125}


def test_an_outage_delays_a_success_and_does_not_fail_it(endpoint, monkeypatch):
    outages = [EndpointConnectionError(endpoint_url="the store")] * 2

    def read_text(*_):
        with objects.store_errors("read", "the list"):
            if outages:
                raise outages.pop()

    job = endpoint.submit(containerOverrides=launch_of("s3://work/a"))
    endpoint.reaches(job, "RUNNING")
    monkeypatch.setattr(objects, "read_text", read_text)
    monkeypatch.setattr("shim.engines.nextflow.queue.SUBMIT_PAUSES", ())
    endpoint.executor.jobs["job-1"].become(State.SUCCEEDED, exit_code=0, workdir="s3://work/a/")
    assert endpoint.reaches(job, "SUCCEEDED")["container"] == {"exitCode": 0}


@pytest.mark.parametrize(
    ("scratch", "used"),
    [("/scratch", "$TMPDIR"), ("$LOCAL/x", "$TMPDIR"), ("/faster", "$TMPDIR"), ("/fast/$USER", "/fast/$USER")],
)
def test_scratch_is_the_jobs_own_directory_unless_it_is_in_a_volume(endpoint, scratch, used):
    line = '    NXF_SCRATCH="$(set +u; nxf_mktemp {})"\n'
    endpoint.register(linuxParameters={"tmpfs": [{"containerPath": "/fast", "size": 64}]})
    assert endpoint.task_of(line.format(scratch), jobDefinition="nf-image:2").scratch == ("/fast",)
    assert endpoint.objects["s3://work/ab/cd/.command.run"] == line.format(used)


def test_a_wrapper_that_would_store_nothing_is_refused(endpoint):
    assert "`scratch false`" in endpoint.task_of("    NXF_SCRATCH=''\n")


def test_a_task_that_the_hook_did_not_see_is_refused(endpoint):
    endpoint.has_hook = False
    assert "Leave aws.batch.platformType out" in endpoint.task_of()
    assert not endpoint.executor.maps


def test_conda_specs_take_the_images_place(endpoint):
    conda = {"directive": "-c own 'a>=1' b::c=2", "channels": ["first"], "options": "--yes --override-channels"}
    task = endpoint.task_of(notes={"conda": conda})
    assert task.image is None
    listed = json.loads(Path(*task.conda).read_text())
    assert listed == {"channels": ["nodefaults", "first", "own"], "dependencies": ["a>=1", "b::c=2"]}


def test_a_conda_file_is_the_tasks_own_list(endpoint):
    assert endpoint.task_of(notes={"conda": {"directive": "/a b/environment.yml"}}).conda == ("/a b/environment.yml",)


@pytest.mark.parametrize(
    ("conda", "message"),
    [
        ({"directive": "/opt/envs/mine"}, "conda list --explicit"),
        ({"directive": "https://127.0.0.1:9/environment.yml"}, "Download that file"),
        ({"directive": "a", "options": "--no-deps"}, "--no-deps cannot be honoured"),
        ({"directive": "a.txt", "options": "-c own"}, "Use an environment.yml"),
        ({"directive": "'a"}, "open quote"),
    ],
)
def test_a_conda_directive_that_cannot_be_served_says_what_to_do(endpoint, conda, message):
    assert message in endpoint.task_of(notes={"conda": conda})


def test_the_name_that_stands_for_packages_is_never_pulled(endpoint):
    endpoint.register(image="conda.invalid/array")
    assert "neither a container nor packages" in endpoint.task_of(jobDefinition="nf-image:2")
    assert endpoint.task_of("### container: 'own:1'", jobDefinition="nf-image:2").image.endswith("own:1")


def test_a_link_that_loops_in_a_local_input_is_refused(endpoint, tmp_path):
    (tmp_path / "loop").symlink_to(".")
    assert "a directory that holds it" in endpoint.task_of(notes={"staged": {"s3://work/stage": str(tmp_path)}})


def test_closing_cancels(endpoint):
    endpoint.reaches(endpoint.submit(), "RUNNING")
    endpoint.batch.close()
    assert endpoint.executor.jobs["job-1"].now.state is State.CANCELLED


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"jobQueue": "gpus"}, "No profile is named 'gpus'.*shim-default"),
        ({"jobDefinition": "nf-image:9"}, "No job definition"),
        ({"jobName": "../up"}, "jobName"),
        ({"arrayProperties": {"size": 2}}, "lists 0 work directories"),
        ({"dependsOn": [{"jobId": "run/other"}]}, "cannot depend"),
        ({"tags": {"shim-disk": "50"}}, "not a size with a unit"),
        ({"containerOverrides": {"resourceRequirements": [{"type": "VCPU", "value": "inf"}]}}, "finite"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(endpoint, request_, message):
    with pytest.raises(endpoint.client.exceptions.ClientException, match=message):
        endpoint.submit(**request_)
    assert endpoint.nothing_was_submitted()


@pytest.mark.parametrize("client", [{"signature_version": UNSIGNED}, {"secret": "a-guess"}, {"key": "another"}])
def test_an_unsigned_or_wrongly_signed_request_is_refused(endpoint, client):
    with pytest.raises(ClientError, match="InvalidSignatureException"):
        endpoint.connect(**client).submit_job(**SUBMISSION)
    assert endpoint.nothing_was_submitted()


@pytest.mark.parametrize("hash_header", [False, True])  # Java's SDK sends one, and boto3 does not
def test_the_signature_covers_the_body(endpoint, hash_header):
    body = json.dumps(SUBMISSION).encode()
    assert endpoint.post(body.replace(b'"job"', b'"new"'), signed_body=body, hash_header=hash_header) == 403
    assert endpoint.nothing_was_submitted()
    assert endpoint.post(body, hash_header=hash_header) == 200


@pytest.mark.parametrize("minutes", [-10, 10])
def test_a_signature_of_another_time_is_refused(endpoint, monkeypatch, minutes):
    with monkeypatch.context() as patch:
        patch.setattr(auth, "get_current_datetime", lambda: datetime.now(UTC) + timedelta(minutes=minutes))
        with pytest.raises(ClientError, match="five minutes"):
            endpoint.submit()
    assert endpoint.nothing_was_submitted()


def test_large_or_malformed_requests_are_refused(endpoint):
    assert endpoint.post(json.dumps(SUBMISSION).encode().ljust(MAX_REQUEST_BYTES + 1)) == 413
    assert [endpoint.post(body) for body in (b"{", b"[]", b"\xff")] == [400] * 3
    assert endpoint.nothing_was_submitted()
