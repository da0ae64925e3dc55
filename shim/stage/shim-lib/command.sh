# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Running the user's command in a process group of its own, and watching it.

GRACE_SECONDS=10

run_command() {
    local oom_kills_before watcher_pid
    [ -d "${cwd:-$work}" ] || fail input "The image has no directory $cwd to start in. Mount one there." || return
    write_exported >"$task/exported"
    count_oom_kills
    oom_kills_before=$oom_kills started=yes
    log "Running the command."

    setsid /bin/sh "$shipped/shim-lib/launch.sh" "${job%/*}/shim-environment" "$task" "${cwd:-$work}" \
        </dev/null >"$task/out" 2>"$task/err" &
    command_pid=$!
    watch_command &
    watcher_pid=$!
    start_heartbeat beat_while_running
    wait "$command_pid"
    exit_code=$?
    # As in `docker run`, the command's end is the end of whatever it left running.
    kill -KILL "-$command_pid" "$watcher_pid" 2>/dev/null
    command_pid=''
    stop_heartbeat

    count_oom_kills
    if [ "$oom_kills" -gt "$oom_kills_before" ]; then
        fail memory "Ran out of memory. Ask for more with --memory."
    elif [ -e "$task/timed-out" ]; then
        fail timeout "Stopped at its time limit of $time_limit s. Ask for more with --time."
    elif [ "$exit_code" -ne 0 ]; then
        fail command "Exited $exit_code."
    fi
    adopt_streams
}

write_exported() {
    [ -n "$export_keys" ] || return 0
    cat "$shipped/shim-keys"
    [ ! -f "$shipped/shim-ca.pem" ] || echo "export AWS_CA_BUNDLE='$shipped/shim-ca.pem'"
    echo "export SHIM_S5CMD='$(readlink -f "$s5cmd")'"
}

# An engine's wrapper keeps the task's own streams apart from its own chatter.
adopt_streams() {
    local stream own
    for stream in out err; do
        own=$work/.command.$stream
        [ -z "$work_mounted" ] && [ -f "$own" ] && [ ! -L "$own" ] || continue
        # If the task failed without a word, the chatter is all the evidence there is.
        [ ! -s "$own" ] && [ -n "$cause" ] || cp "$own" "$task/$stream"
    done
}

# Asks the command's whole group to stop, then makes it.
stop_command() {
    local waited=0
    [ -n "$command_pid" ] || return 0
    kill -TERM "-$command_pid" 2>/dev/null
    while [ "$waited" -lt $((GRACE_SECONDS * 10)) ] && kill -0 "-$command_pid" 2>/dev/null; do
        sleep 0.1
        waited=$((waited + 1))
    done
    kill -KILL "-$command_pid" 2>/dev/null
}

# Samples the group's memory, often at first for the sake of short commands, and keeps the time limit.
watch_command() {
    local peak=0 sample interval deadline_ms
    read_clock
    deadline_ms=$((now_ms + time_limit * 1000))
    interval=1
    while sleep "$((interval / 10)).$((interval % 10))"; do
        interval=$((interval < 5 ? interval * 2 : 10))
        sample=$(cat /proc/[0-9]*/status 2>/dev/null | awk -v session="$command_pid" '
            $1 == "NSsid:" { ours = $NF == session }
            ours && $1 == "VmRSS:" { total += $2 }
            ours && $1 == "VmHWM:" && $2 > largest { largest = $2 }
            END { printf "%d", (total > largest ? total : largest) }')
        [ "$sample" -le "$peak" ] || { peak=$sample && echo "$peak" >>"$task/peaks"; }
        read_clock
        if [ "$time_limit" -gt 0 ] && [ "$now_ms" -ge "$deadline_ms" ]; then
            : >"$task/timed-out"
            stop_command
        fi
    done
}

read_peak() {
    local sample
    peak_kb=0
    [ ! -f "$task/peaks" ] || while read -r sample; do peak_kb=$sample; done <"$task/peaks"
}

# The kernel may kill a child alone, which the command's exit code need not show.
count_oom_kills() {
    local controllers path group key count
    oom_kills=0
    while IFS=: read -r _ controllers path; do
        case $controllers in
        memory) group=/sys/fs/cgroup/memory && set -- memory.limit_in_bytes memory.oom_control ;;
        '') group=/sys/fs/cgroup && set -- memory.max memory.events ;;
        *) continue ;;
        esac
        [ ! -d "$group$path" ] || group=$group$path
        # A group without a limit is not this job's own.
        read -r count 2>/dev/null <"$group/$1" && [ "$count" != max ] && [ "${#count}" -lt 19 ] || continue
        while read -r key count; do
            [ "$key" != oom_kill ] || oom_kills=$count
        done 2>/dev/null <"$group/$2"
    done 2>/dev/null </proc/self/cgroup
}
