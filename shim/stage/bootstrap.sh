#!/bin/sh
# shellcheck shell=dash source-path=SCRIPTDIR
#
# What HTCondor starts in the container:
#
#   bootstrap.sh PLAN JOB    runs the tasks of that job, each in a process group of its own
#
# It never exits with a task's code, which HTCondor may mangle: that goes to `.exitcode` alone.
# Its own codes are in shim-lib/common.sh. It runs under dash, BusyBox ash and bash.

# The command gets the environment as the image and the site set it, whatever this script changes.
[ "$1" = --task ] || export -p >"${_CONDOR_SCRATCH_DIR:-.}/shim-environment"
export LC_ALL=C PATH="${PATH:+$PATH:}/usr/bin:/bin"
shipped=$PWD
job=${_CONDOR_SCRATCH_DIR:-$PWD}/shim-job

. "$shipped/shim-lib/common.sh"
. "$shipped/shim-lib/store.sh"
. "$shipped/shim-lib/fetch.sh"
. "$shipped/shim-lib/bulk.sh"
. "$shipped/shim-lib/verify.sh"
. "$shipped/shim-lib/cache.sh"
. "$shipped/shim-lib/mounts.sh"
. "$shipped/shim-lib/command.sh"
. "$shipped/shim-lib/heartbeat.sh"
. "$shipped/shim-lib/collect.sh"
. "$shipped/shim-lib/markers.sh"

run_job() {
    plan=$1 task_pid='' outcome=0
    trap interrupt_job TERM INT
    prepare_job
    index=$(($2 * pack))
    end=$((index + pack < task_count ? index + pack : task_count))
    while [ "$index" -lt "$end" ]; do
        # In the background, because a shell runs no trap while it waits for a foreground child.
        # shellcheck disable=SC2086 # $namespace is a command with its options, or nothing
        setsid $namespace /bin/sh "$0" --task "$plan" "$index" &
        task_pid=$!
        wait "$task_pid"
        status=$?
        kill -KILL "-$task_pid" 2>/dev/null
        case $status in
        0) ;;
        "$EXIT_RERUN") outcome=$status ;;
        8?) exit "$status" ;;
        *) give_up "$EXIT_CRASHED" "The bootstrap died with status $status." ;;
        esac
        index=$((index + 1))
        [ "$index" -eq "$end" ] || remove "$job/task"
    done
    exit "$outcome"
}

prepare_job() {
    require awk cat chmod cp date dd du find head ln ls md5sum mkdir mv readlink rm setsid sleep stat touch tr xargs
    mkdir -m 700 "$job" || give_up "$EXIT_CRASHED" "Cannot make $job."
    extract job "$job" "$plan"
    load_settings
    [ -x "$s5cmd" ] || chmod +x "$s5cmd" || give_up "$EXIT_MOUNT" "The worker has no s5cmd at $s5cmd."
    check_container
    check_mounts
    choose_staging
    choose_cache
    describe_slot >>"$job/settings"
}

interrupt_job() {
    trap '' TERM INT
    if [ -n "$task_pid" ]; then
        kill -TERM "-$task_pid" 2>/dev/null || kill -TERM "$task_pid" 2>/dev/null
        wait "$task_pid"
    fi
    exit "$EXIT_INTERRUPTED"
}

run_task() {
    prepare_task "$@"
    name_execution
    already_ended && exit 0
    begin
    trap interrupt_task TERM

    enter_phase fetch
    fetch_inputs
    stop_heartbeat
    enter_phase run
    [ -n "$cause" ] || run_command
    enter_phase upload
    decide_state
    check_ownership
    [ "$state" = queued ] || [ -z "$started" ] || store_outputs
    unmount_all
    enter_phase end

    # The result is whole from here on, so an eviction lets it be published.
    trap '' TERM
    publish
    [ "$state" != queued ] || exit "$EXIT_RERUN"
}

prepare_task() {
    plan=$1 index=$2 task=$job/task
    io=$task/s5cmd traffic=$task/traffic
    mkdir "$task" "$task/work" "$task/home" "$task/tmp"
    : >"$task/out" && : >"$task/err"
    load_settings
    extract "$index" "$task" "$plan" "$shipped/shim-secrets"
    # shellcheck source=plan-variables.sh
    . "$task/settings"
    work=${workdir_at:-$task/work}
    state=queued cause='' reason='' exit_code='' started='' command_pid='' heartbeat_pid='' work_mounted=''
    unstored='' phase='' fetch_ms=0 run_ms=0 upload_ms=0 disk_kb=0
}

interrupt_task() {
    trap '' TERM
    enter_phase end
    stop_command
    log "Evicted or cancelled."
    state=queued cause='' exit_code='' reason="Evicted from $host."
    publish_briefly
    exit "$EXIT_INTERRUPTED"
}

if [ "$1" = --task ]; then
    run_task "$2" "$3"
else
    run_job "$1" "$2"
fi
