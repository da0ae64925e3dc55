# shellcheck shell=dash
# Running the user's command, watching it, and ending every process that it made.

run_command() {
    local kills kills_before deadline_ms watcher_pid program ticks ticks_before
    prepare_command || return $?
    count_oom_kills
    kills_before=$kills started=yes
    log "Running the command."
    deadline_ms=$((time_limit > 0 ? now_ms + time_limit * 1000 : 1 << 62))

    background watch_command "$deadline_ms"
    watcher_pid=$!
    [ -z "$checkpoint" ] || { background save_on_timer 2>/dev/null && saver_pid=$!; }
    recall launch.sh
    count_ticks
    ticks_before=$ticks
    (
        tag_process && metered setsid "$shell" -c "$program" launch.sh "$index" "$task" "$shipped/$secrets" "${cwd:-$work}" \
            </dev/null >"$task/out" 2>>"$task/err" 3>&- 5>&- 6<&- 7<&- 9>&-
    )
    exit_code=$?
    read_clock
    ended_ms=$now_ms
    count_ticks
    cpu_ms=$(((ticks - ticks_before) * 10))
    read_meter
    # It may be giving the command's other processes their grace. After that, as in `docker run`, nothing goes on.
    dismiss "$watcher_pid"
    [ "$ended_ms" -lt "$deadline_ms" ] || { read_clock && ended_ms=$now_ms; }
    stop_saver
    end_command
    read_samples
    [ -e "$task/launched" ] || [ -e "$task/activating" ] || [ -n "$entrypoint" ] || crash "start the command"
    [ ! -e "$task/status" ] || read -r exit_code <"$task/status" || exit_code=$NOT_THE_COMMAND

    count_oom_kills
    if [ "$kills" -gt "$kills_before" ]; then
        fail memory "Ran out of memory. Ask for more with --memory."
    elif [ "$ended_ms" -ge "$deadline_ms" ]; then
        fail timeout "Stopped at its time limit of $time_limit s. Ask for more with --time."
    elif ! has_room; then
        leave_if_crowded 0
        # Few programs check their writes, so its files may be cut short. Making room lets the logs be stored.
        [ -n "$mounted" ] || remove "$task/work" "$task/tmp" "$task/home"
        outputs=''
        fail disk "The command filled the worker's disk. Ask for more with --disk."
    elif [ ! -e "$task/launched" ] && [ -e "$task/activating" ]; then
        fail image "A conda package's activation script exited $exit_code, and the command did not run."
    elif [ ! -e "$task/launched" ]; then
        fail image "The image's ENTRYPOINT, $entrypoint, exited $exit_code and did not run the command. To go without \
it, add --no-use-entrypoint; to give it the command's words as they are, --use-entrypoint."
    elif [ "$exit_code" -ne 0 ]; then
        fail command "Exited $exit_code."
    fi
    [ -z "$wrapper" ] || is_fuse "$work" || { adopt_stream out && adopt_stream err; } || cannot_write "$task/out"
}

prepare_command() {
    local keys='' entry='' program
    [ -d "${cwd:-$work}" ] && [ -x "${cwd:-$work}" ] ||
        fail input "The image has no directory $cwd to start in. Mount one there." || return $?
    [ -z "$export_keys" ] || keys=$(print_keys) || crash "export the keys"
    choose_entrypoint || return $?
    if [ -n "$entrypoint" ]; then
        entry=$(print_entry) || crash "start the ENTRYPOINT"
        save "$task/entry" "$entry"
    fi
    [ -z "$packages" ] || save "$task/prefix" "$PREFIX$NEWLINE"
    [ -z "$entrypoint$packages" ] || { recall launch.sh && save "$task/launch" "$program"; }
    save "$task/keys" "$keys" "$task/variables" "$variables" "$task/command" "$command"
}

print_keys() {
    local program
    cat "$shipped/shim-keys" && program=$(readlink -f "$s5cmd") || return $?
    [ ! -f "$shipped/shim-ca.pem" ] || echo "export AWS_CA_BUNDLE='$shipped/shim-ca.pem'"
    echo "export SHIM_S5CMD='$program' SHIM_LIBRARY='$shipped/shim-library.sh' SHIM_JOB_PROXY='$proxy' SHIM_MASKS='$masks'"
}

# adopt_stream STREAM. An engine's wrapper keeps the task's own streams apart, and its chatter belongs in the log.
adopt_stream() {
    [ -f "$work/.command.$1" ] && [ ! -L "$work/.command.$1" ] || return 0
    # If the task failed without a word, the chatter is all the evidence there is.
    [ -s "$work/.command.out" ] || [ -s "$work/.command.err" ] || [ -z "$cause" ] || return 0
    cat "$task/$1" >>"$task/log" && cp "$work/.command.$1" "$task/$1"
}

# A process can leave its group, its session and its environment, but it keeps its limits. Linux has long ignored the
# one on file locks, so a number there marks this process and all its descendants.
# shellcheck disable=SC3045 # dash calls it -w
tag_process() {
    ulimit -S -x "$tag" 2>/dev/null || ulimit -S -w "$tag"
}

# list_tagged [shares] prints what processes.awk does, in a subshell. mawk dies if a process ends while it is read.
list_tagged() {
    set +f
    recall processes.awk
    for _ in 1 2 3 4; do
        awk -v tag="$tag" -v shares="${1-}" "$program" /proc/[0-9]* 2>/dev/null && return $?
    done
    return 1
}

# signal_command SIGNAL fails if it is sure that no process is left.
signal_command() {
    local processes
    processes=$(list_tagged) || return 0
    [ -n "$processes" ] && each "$processes" signal_process "$1"
}

signal_process() {
    kill "-$1" "$2" 2>/dev/null || :
}

# Asks the command's processes to stop, then makes them.
stop_command() {
    trap '' USR1
    guard_checkpoint 3
    ! signal_command TERM || ! signal_command CONT || await_command || guard_checkpoint 0
    end_command
}

# await_command [SIGNAL] keeps sending that, for as long as the grace lasts. It fails if a process is left.
await_command() {
    local deadline_ms
    read_clock
    deadline_ms=$((now_ms + grace_seconds * 1000))
    while signal_command "${1:-0}"; do
        read_clock
        [ "$now_ms" -lt "$deadline_ms" ] || return 1
        nap 0.1
    done
}

end_command() {
    await_command KILL || crash "end the command's processes"
}

# watch_command DEADLINE_MS samples the memory, often at first for the sake of short commands, and keeps the time limit.
watch_command() {
    local tenths=1 weighed_kb=0 weighed_ms=0
    trap 'stop_heartbeat; exit' USR1
    while doze "$((tenths / 10)).$((tenths % 10))"; do
        [ -n "$heartbeat_pid" ] || start_heartbeat beat_while_running
        tenths=$((tenths < 5 ? tenths * 2 : 10))
        take_sample
        read_clock
        # A command may wait for ever for a child that the kernel has killed.
        count_oom_kills
        [ "$now_ms" -lt "$1" ] && [ "$kills" -le "$kills_before" ] || { stop_command; stop_heartbeat; exit; }
        [ -d "/proc/$job_pid" ] || { signal_command KILL; kill -KILL 0; } # the job itself was killed
    done 2>/dev/null
}

# Sets the caller's $kills. The kernel may kill a child alone, which the command's exit code need not show.
count_oom_kills() {
    local controllers path group key value
    kills=0
    while IFS=: read -r _ controllers path; do
        case $controllers in
        memory) group=/sys/fs/cgroup/memory && set -- memory.limit_in_bytes memory.oom_control ;;
        '') group=/sys/fs/cgroup && set -- memory.max memory.events ;;
        *) continue ;;
        esac
        [ ! -d "$group$path" ] || group=$group$path
        # A group without a limit is not this job's own.
        read -r value <"$group/$1" && [ "$value" != max ] && [ "${#value}" -lt 19 ] || continue
        while IFS=' ' read -r key value; do
            [ "$key" != oom_kill ] || kills=$value
        done <"$group/$2"
    done 2>/dev/null </proc/self/cgroup
}
