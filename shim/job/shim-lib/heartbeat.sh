# shellcheck shell=dash disable=SC2016 # single quotes hold awk
# What a phase tells the store while it lasts: its progress, and the command's logs so far.

LIVE_LOG_BYTES=16777216

# start_heartbeat BEAT [ARGUMENT] calls that function in the background, less often as the phase goes on.
start_heartbeat() {
    true 2>/dev/null >"$task/traffic"
    true 2>/dev/null >"$task/dismissed"
    background heartbeat "$@" 2>/dev/null
    heartbeat_pid=$!
}

heartbeat() {
    local interval=2 sent_progress='' sent_sizes=''
    trap exit USR1
    # A shell that is still being forked can miss a signal, so the file tells it as well.
    while doze "$interval" && [ ! -s "$task/dismissed" ]; do
        interval=$((interval < 60 ? interval + 1 : 60))
        "$@"
    done
}

stop_heartbeat() {
    [ -n "$heartbeat_pid" ] || return 0
    echo 2>/dev/null >"$task/dismissed"
    dismiss "$heartbeat_pid"
    heartbeat_pid=''
}

# doze SECONDS is a nap that `dismiss` can cut short.
doze() {
    sleep "$1" &
    wait $! || nap "$1" || :
}

# dismiss PID. A request in progress is left to finish, or older logs could land on top of the final ones.
dismiss() {
    kill -USR1 "$1"
    wait "$1"
} 2>/dev/null

beat_while_fetching() {
    send_progress "$(bytes_moved)" "$input_bytes"
}

# beat_while_uploading FOUND also has the watchdog stop an upload that was superseded.
beat_while_uploading() {
    ! glance_at_owner || [ "$owner" = "$execution" ] || { : >"$task/superseded"; exit; }
    interval=$((interval < RIVAL_SECONDS / 2 ? interval : RIVAL_SECONDS / 2))
    send_progress "$(bytes_moved)" "$(sift '$7 != "stored" { sum += $3 } END { printf "%.0f", sum }' "$1")"
}

bytes_moved() {
    awk '{ sum += $1 } END { printf "%.0f", sum }' "$task/traffic"
}

# Also stops a command that was cancelled or superseded.
beat_while_running() {
    measure_disk
    glance_at_owner || return 0
    [ "$owner" = "$execution" ] || { stop_command; exit; }
    send_logs
    read_samples
    send_progress $((peak_kb * 1024)) $((slot_memory_mb * 1048576))
}

send_logs() {
    local sizes stream
    sizes=$(stat -c %s "$task/out" "$task/err") && [ "$sizes" != "$sent_sizes" ] || return 0
    # A file that grows while it is sent would fail its checksum.
    for stream in out err log; do head -c "$LIVE_LOG_BYTES" "$task/$stream" >"$task/live.$stream" || return $?; done
    reply=$(print_log_copies "$task/live." out err log | s5 run) && sent_sizes=$sizes
}

# send_progress BYTES OF_BYTES
send_progress() {
    [ -n "$1" ] && [ -n "$2" ] && [ "$1" != "$sent_progress" ] || return 0
    printf '{"format": 1, "phase": "%s", "bytes": %s, "of_bytes": %s}\n' "$phase" "$1" "$2" >"$task/progress" &&
        ask cp --raw "$task/progress" "$records$execution/progress.json" && sent_progress=$1
}
