#!/bin/sh
# shellcheck shell=dash source-path=SCRIPTDIR/shim-lib
#
# What HTCondor starts in the container:
#
#   bootstrap.sh PLAN JOB    runs the tasks of that job, each in a session of its own
#
# With --any-shell before these, it was started by a BusyBox that was sent along, in case the image has no shell.
# It never exits with a task's code, which HTCondor may mangle: that goes to `.exitcode` alone.
# Its own codes are in shim-lib/common.sh. It runs under dash, BusyBox ash and bash.
#
# A step that failed must never pass for one that found nothing. So lists live in variables, the status of every
# program is checked, and whatever decides the result is written by `save`, which ends the job if it cannot.
# Every `return` names its status: in a trap, bash's bare one gives that of the command before the trap.

[ "$1" != --any-shell ] || { shift && [ ! -x /bin/sh ] || exec /bin/sh "$0" "$@"; }

# The command gets the environment as the image and the site set it, whatever this script changes.
[ "$1" = --task ] || export -p >"${_CONDOR_SCRATCH_DIR:-.}/shim-environment" || exit 90 # EXIT_DISK

# One that shares a name with a variable of this script would pass its value, however long, to every utility.
[ "$1" = --task ] || while IFS='=' read -r shim_name _; do
    case ${shim_name#export } in
    "$shim_name" | *[!A-Za-z0-9_]*) ;;
    PATH | PWD | TERM | GOMAXPROCS | LD_* | SSL_* | _CONDOR_* | *_CONTAINER | *_proxy | *_PROXY) ;;
    *) command unset "${shim_name#export }" 2>/dev/null ;;
    esac
done <"${_CONDOR_SCRATCH_DIR:-.}/shim-environment"
export LC_ALL=C PATH="${PATH:+$PATH:}/usr/bin:/bin"

# shellcheck source=all.sh
. ./shim-library.sh

# run_job JOB
run_job() {
    local number end status first outcome=0
    trap interrupt_job TERM INT
    prepare_job "$1"
    number=$(($1 * pack))
    end=$((number + pack < task_count ? number + pack : task_count))
    [ ! -s "$shipped/shim-checkpointed" ] || read -r number <"$shipped/shim-checkpointed" || crash "read its place"
    while [ "$number" -lt "$end" ]; do
        [ "$outcome" != 0 ] || first=$number
        run_apart "$number"
        status=$?
        case $status in
        0) ;;
        "$EXIT_RERUN" | "$EXIT_MORE_MEMORY" | "$EXIT_MORE_DISK") outcome=$((status > outcome ? status : outcome)) ;;
        "$EXIT_CHECKPOINTED") ask_for_restart "$first" ;;
        8? | "$EXIT_DISK") exit "$status" ;;
        *) end_command && crash "finish a task (status $status)" ;;
        esac
        number=$((number + 1))
        [ "$number" -eq "$end" ] || remove "$task" || crash "remove $task"
    done
    exit "$outcome"
}

# ask_for_restart INDEX, that of the first task that has not ended. HTCondor transfers the file, which restarts the
# site's clock, and runs this script again in the same directory.
ask_for_restart() {
    each "$mounts" clear_scratch && remove "$task" "$job" || crash "clear its directory"
    save "$shipped/shim-checkpointed" "$1$NEWLINE"
    exit "$EXIT_CHECKPOINTED"
}

# run_apart INDEX returns that task's status, and meanwhile lets this shell run its traps.
# `&` would do that too, but it makes every descendant ignore SIGINT and SIGQUIT, which dash and ash cannot undo.
# So the second setsid forks instead, and the task tells its pid and its status through a FIFO.
run_apart() {
    local status
    # In a namespace, a task could not watch this shell's couriers, and calls its own.
    [ -n "$namespace" ] || has_couriers || { dismiss_couriers && call_couriers; }
    # shellcheck disable=SC2086 # $namespace is a command with its options, or nothing
    setsid setsid $namespace "$shell" "$0" --task "$plan" "$1" "$courier_pid" "$second_pid" 9>"$job/status" 8<&-
    read -r task_pid <&8 && read -r status <&8 || status=1
    [ -z "$task_pid" ] || kill -KILL "-$task_pid" 2>/dev/null
    task_pid=''
    return "$status"
}

interrupt_job() {
    trap '' TERM INT
    if [ -n "$task_pid" ] || read -r task_pid 2>/dev/null <&8; then
        kill -TERM "-$task_pid" 2>/dev/null
        stop_command
        read -r _ <&8
    fi
    [ ! -s "$job/unsent" ] || { dismiss_couriers && stall_seconds=15 tries=1 && send_unsent; }
    exit "$EXIT_INTERRUPTED"
}

# run_task INDEX
run_task() {
    # A subshell of bash that is signalled while it is being forked runs this too.
    # shellcheck disable=SC3028 # other shells leave it unset
    trap 'status=$?; [ "${BASHPID:-$$}" != $$ ] || echo "$status" >&9' EXIT
    trap : PIPE # a FIFO whose reader has died is an error like any other
    echo $$ >&9
    prepare_task "$1"
    each "$early" order_early_input
    begin || exit 0
    trap interrupt_task TERM

    enter_phase fetch
    fetch_inputs
    [ -n "$cause" ] || [ -z "$checkpoint" ] || { restore_checkpoint && count_start; }
    enter_phase run
    [ -n "$cause" ] || run_command
    enter_phase upload
    [ -z "$checkpoint" ] || [ -z "$started" ] || ! starts_again || end_to_restart
    decide_state
    [ -z "$has_rivals" ] || await_rivals
    check_ownership
    [ "$state" = queued ] || [ -z "$started" ] || store_outputs
    unmount_all
    enter_phase end

    # The result is whole from here on, so an eviction lets it be published.
    trap '' TERM
    publish
    [ "$state" != queued ] || exit "${outgrown:-$EXIT_RERUN}"
    [ -z "$checkpoint" ] || [ "$state" != succeeded ] || prune_checkpoint ''
}

end_to_restart() {
    cause=''
    check_ownership
    unmount_all
    enter_phase end
    trap '' TERM
    publish
    exit "$EXIT_CHECKPOINTED"
}

# prepare_task INDEX
prepare_task() {
    local settings uuid
    # shellcheck source=/dev/null
    . "$job/settings"
    settings=$(read_plan task "$1") && eval "$settings" || crash "read the plan"
    read -r uuid </proc/sys/kernel/random/uuid || crash "name the execution"
    read_clock
    index=$1 execution=$token-${uuid%%-*} begun_ms=$now_ms work=${workdir_at:-$task/work}
    unsaved=${notes%note.*}unsaved.${notes##*note.}$index
    mkdir "$task" "$task/work" "$task/home" "$task/tmp" || cannot_write "$task"
    save "$task/out" '' "$task/err" '' "$task/log" '' "$task/begin" "$execution" "$task/manifest" "$MANIFEST$NEWLINE"
}

interrupt_task() {
    local status=$?
    trap '' TERM
    log "Evicted or cancelled."
    ! await_command || [ -z "$checkpoint" ] || [ -z "$started" ] || save_on_eviction "$status"
    enter_phase end
    state=queued cause='' exit_code='' reason="Evicted from $host."
    name_excess
    publish_briefly
    exit "$EXIT_INTERRUPTED"
}

# Also records how long the phase before it took.
enter_phase() {
    read_clock
    case $phase in
    fetch) fetch_ms=$((now_ms - phase_began_ms)) ;;
    run) run_ms=$((${ended_ms:-$now_ms} - phase_began_ms)) ;;
    upload) upload_ms=$((now_ms - phase_began_ms)) ;;
    esac
    phase=$1 phase_began_ms=$now_ms
}

# read_plan KIND NAME prints the text of the plan's `KIND NAME TEXT` lines. It fails if there are none.
# It ends its subshell.
read_plan() {
    exec awk -v tag="$1 $2 " 'index($0, tag) == 1 { print substr($0, length(tag) + 1); found = 1; next }
        found { exit }
        END { exit !found }' "$plan"
}

case $1 in
--task) plan=$2 courier_pid=$4 second_pid=$5 && run_task "$3" ;;
--visit) plan=$2 && shift 2 && visit_task "$@" ;;
*) plan=$1 && run_job "$2" ;;
esac
