# shellcheck shell=dash disable=SC2034
# The variables that plan.py sets for the bootstrap. Only shellcheck reads this file.

# For the whole job
token=''          # of the batch
notes=''          # the start of every note's address
pack=1            # tasks in a job
task_count=1      # tasks in the batch
s5cmd=''          # its path
runtime=''        # docker, apptainer or any; nothing for a task with no image
staging=''        # fetch, mount or auto
worker_cache=''   # a directory that outlives jobs, or nothing
cache_limit_kb=0
part_size_mb=0
tries=1           # of one transfer
stall_seconds=0
memory_retries=0

# For one task
markers=''        # the prefix of the markers
records=''        # the prefix of the executions' records
quoted_markers='' # the same, quoted for a line of s5cmd's
workdir=''
workdir_at=''     # where the working directory must appear, or nothing
cwd=''            # where the command starts, or nothing
time_limit=0      # seconds; 0 for none
retries=0
export_keys=''    # `yes`, or nothing
