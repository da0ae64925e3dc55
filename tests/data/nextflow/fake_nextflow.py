"""Stands in for `nextflow -c CONFIG run PIPELINE`, and talks to the endpoint through boto3's Batch client.

The pipeline is a JSON list of jobs, of which one that `waits` follows all before it.
Each change in a job's detail is printed as a line of JSON.
A line on stdin names a job to terminate. SIGINT ends this at once, and leaves the jobs to the shim.
"""

import json
import os
import re
import select
import signal
import sys
from pathlib import Path

if sys.argv[1:] == ["-v"]:
    print(f"nextflow version {os.environ.get('NXF_VER', '25.10.0')}.1")
    sys.exit()

import boto3

signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
_, _, config_file, _, pipeline = sys.argv
config = dict(re.findall(r"(\S+) = '(.*)'", Path(config_file).read_text()))
assert os.environ["AWS_ENDPOINT_URL_BATCH"].startswith("http://127.0.0.1:")
batch = boto3.client("batch", region_name=config["aws.region"])
print(json.dumps({"config": Path(config_file).read_text(), "work": os.environ["NXF_WORK"]}), flush=True)


def submit(job):
    """Returns the id of the job, or of each in an array, with its name."""
    name, work = job["name"], job["workdir"]
    for workdir, notes in job.get("notes", {work: {}}).items():
        if folder := os.environ.get("SHIM_NEXTFLOW_NOTES"):
            Path(folder, "".join(workdir.split("/")[-2:]) + ".json").write_text(json.dumps(notes))
    assert not batch.describe_job_definitions(jobDefinitionName=name)["jobDefinitions"]
    registered = batch.register_job_definition(
        jobDefinitionName=name,
        type="container",
        containerProperties={"image": job["image"], "command": ["true"], **job.get("container", {})},
    )
    launch = (
        f"trap 'aws s3 cp --only-show-errors .command.log {work}/.command.log' EXIT; "
        f"aws s3 cp --only-show-errors {work}/.command.run - | bash > >(tee .command.log) 2>&1 & wait $!"
    )
    job_id = batch.submit_job(
        jobName=name,
        jobQueue=job.get("queue", config["process.queue"]),
        jobDefinition=f"{name}:{registered['revision']}",
        containerOverrides={"command": ["bash", "-o", "pipefail", "-c", launch], **job.get("overrides", {})},
        **job.get("request", {}),
    )["jobId"]
    if size := job.get("request", {}).get("arrayProperties", {}).get("size"):
        return {f"{job_id}:{index}": f"{name}:{index}" for index in range(size)}
    return {job_id: name}


def follow():
    while open_ids := [each for each in names if seen.get(each, {}).get("status") not in ("SUCCEEDED", "FAILED")]:
        for detail in batch.describe_jobs(jobs=open_ids)["jobs"]:
            if seen.get(detail["jobId"]) != detail:
                seen[detail["jobId"]] = detail
                print(json.dumps({"name": names[detail["jobId"]], **detail}), flush=True)
        if select.select([sys.stdin], [], [], 0.2)[0]:
            batch.terminate_job(jobId=sys.stdin.readline().strip(), reason="Killed by the test")


names, seen = {}, {}
for job in json.loads(Path(pipeline).read_text()):
    if job.get("waits"):
        follow()
    names |= submit(job)
follow()
sys.exit(any(detail["status"] == "FAILED" for detail in seen.values()))
