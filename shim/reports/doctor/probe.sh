#!/bin/sh
# The probe task of `shim doctor`. It prints a word for each thing that this worker can do.
#
#   probe.sh WORKER_CACHE

[ ! -e /.singularity.d ] || echo apptainer
[ ! -e /.dockerenv ] || echo docker
! (exec 3<>/dev/fuse) 2>/dev/null || echo fuse-device
! unshare -Urm true 2>/dev/null || echo user-namespaces
! command -v s3fs >/dev/null || echo s3fs
! awk '/ fuse\.s3fs / { found = 1 } END { exit !found }' /proc/self/mountinfo || echo mounted
[ ! -d "$1" ] || [ ! -w "$1" ] || echo cache
