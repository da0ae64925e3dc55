# shellcheck shell=dash
# The parts of the library, in order. directory.py joins them into one file, and adds `recall`.

. ./variables.sh
. ./common.sh
. ./store.sh
. ./courier.sh
. ./download.sh
. ./worker.sh
. ./inputs.sh
. ./urls.sh
. ./packages.sh
. ./cache.sh
. ./fuse.sh
. ./entrypoint.sh
. ./command.sh
. ./usage.sh
. ./heartbeat.sh
. ./survey.sh
. ./outputs.sh
. ./ownership.sh
. ./markers.sh
. ./masks.sh
. ./checkpoint.sh
. ./saving.sh
. ./pause.sh
. ./visit.sh
