"""Runs job.sh in each prepared work directory. Usage: python adapter.py IMAGE s3://BUCKET/DIRECTORY..."""

import sys

import shim

image, *directories = sys.argv[1:]
with shim.Executor() as pool:
    jobs = pool.map(shim.Task(image=image, workdir=each, command=["sh", "job.sh"]) for each in directories)
    try:
        for job in shim.as_completed(jobs):
            status = job.status()
            print(status.workdir, status.exit_status, status.reason or "", flush=True)
    except KeyboardInterrupt:
        pool.cancel()
        raise
