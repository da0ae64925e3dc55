# shellcheck shell=dash
# Every variable that the parts of the bootstrap share.

# Places
shipped=$PWD                              # what HTCondor brought
job=${_CONDOR_SCRATCH_DIR:-$PWD}/shim-job
task=$job/task
saves=$task/checkpoint                    # see checkpoint.sh
masks=$job/masks                          # see masks.sh
tools=$shipped/shim-tools/bin             # for an image that lacks some
shell=/bin/sh
[ -x "$shell" ] || shell=$tools/sh
plan='' work=''

# From the plan, for the whole job
token=''          # of the batch
notes=''          # the start of every note's address
quoted_notes=''   # the same, quoted for a line of s5cmd's; and so on below
pack=1            # tasks in a job
task_count=1      # tasks in the batch
s5cmd=''          # its path
s5cmd_options=''
proxy=''          # the way to the store: a URL, `inherit`, or nothing
runtime=''        # docker, apptainer or any; nothing for a task with no image
packages=''       # the name of the environment's fetch list, if there is one
staging=''        # fetch, mount or auto
mounts=''         # see worker.sh
worker_cache=''   # a directory that outlives jobs
has_checkpoints='' # `yes`, or nothing
grace_seconds=10  # that a command has to end in
cache_limit_kb=0 part_size_mb=0 tries=1 stall_seconds=0 memory_retries=0
most_memory_mb=0 most_disk_kb=0 # how far a request of `auto` can grow; 0 for any other
ample_memory_mb=0 ample_disk_kb=0 # a slot with less has been lowered
peak_units=0      # how many of those of BusyBox's `time` make a kilobyte; 0 if it has none

# From the plan, for one task
workdir=''
markers='' quoted_markers='' # the prefix of the markers
records='' quoted_records='' # the prefix of the executions' records
workdir_at=''     # where the working directory must appear
cwd=''            # where the command starts
variables=''      # shell code that exports the command's
command=''        # shell code that becomes it
entering='' entrypoint='' entrypoint_cwd='' entrypoint_problem='' # see entrypoint.sh
time_limit=0      # seconds; 0 for none
retries=0
export_keys=''    # `yes`, or nothing
wrapper=''        # `yes` if the command is an engine's wrapper, which writes markers of its own
places='' input_names='' input_bytes=0 # see inputs.sh
early='' early_digests='' early_steps=''
urls=''           # see urls.sh
outputs=''        # see survey.sh
checkpoint='' checkpoints='' checkpoint_every=0 # its directory, and its prefix in the store
protected=''      # addresses that a failure must not overwrite; the work directory's stands for all in it
replaced=''       # addresses of earlier executions' files, which a success deletes

# What worker.sh learns
host='' slot_memory_mb=0 slot_disk_kb=0
failed_host=''    # where this job's previous start failed, if the worker may be to blame
namespace=''      # the command that gives a task the right to mount
secrets=''        # the file that has this job's
booted=0          # the date, in seconds, at which read_clock's time was 0
tag=''            # see command.sh
job_pid='' task_pid=''

# The answers of store.sh and of read_clock, which a subshell would cost too much to print
reply=''          # what s5cmd last printed, errors too
pending=''        # the `SOURCE DESTINATION` lines that s5cmd has not yet said are copied
trouble=''        # the kind of the last failure
complaint=''      # the same, in the store's words
now_ms=0 unescaped=''

# The execution
index='' execution=''
owner='' owned_ms=0          # whom `.command.begin` named, and when it was last seen to be this execution
has_rivals=''                # `yes` if another execution had begun, and may not have ended
has_stored=''                # `yes` once any output may have reached the store
has_sent_streams=''          # `yes` if they and the manifest went with the outputs
command_failures=0 memory_failures=0
mounted=''                   # `PID PATH` for each FUSE mount
before=''                    # what the command found in the places whose changes are outputs
unsaved=''                   # the address at which a save that fails says why
suspect=''                   # the generation that was restored, if another could be tried in its place
started='' heartbeat_pid='' saver_pid=''
courier_pid='' second_pid='' downloads_due=0 # see courier.sh
state=queued cause='' reason='' exit_code=''
begun_ms=0 phase='' phase_began_ms=0 ended_ms='' fetch_ms=0 run_ms=0 upload_ms=0
peak_kb=0 cpu_ms=0 disk_kb=0
outgrown=''                  # the exit code that asks for a larger slot, if it needs one
