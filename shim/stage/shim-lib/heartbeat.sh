# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# What a phase tells the store while it lasts: its progress, and the command's logs so far.

LIVE_LOG_BYTES=16777216

# start_heartbeat BEAT calls that function in the background, less often as the phase goes on.
start_heartbeat() {
    : >"$traffic"
    heartbeat "$1" &
    heartbeat_pid=$!
}

heartbeat() {
    local interval=2 sent_progress='' sent_sizes='' total='' phase_traffic="$traffic"
    io=$task/heartbeat traffic=/dev/null
    while sleep "$interval"; do
        : >"$task/$phase.beating"
        [ ! -e "$task/$phase.ended" ] || return 0
        interval=$((interval < 60 ? interval + 1 : 60))
        "$1"
        rm "$task/$phase.beating"
        [ ! -e "$task/$phase.ended" ] || return 0
    done
}

# A beat in progress is left to finish, or its older logs could land on top of the final ones.
stop_heartbeat() {
    [ -n "$heartbeat_pid" ] || return 0
    : >"$task/$phase.ended"
    if [ -e "$task/$phase.beating" ]; then wait "$heartbeat_pid"; else kill -KILL "$heartbeat_pid" 2>/dev/null; fi
    heartbeat_pid=''
}

beat_while_fetching() {
    local parcel
    [ -n "$total" ] || total=$(
        while IFS=$TAB read -r parcel _; do cat "$task/$parcel" 2>/dev/null; done <"$task/places" | sum_column 2
    )
    send_progress "$(sum_column 1 <"$phase_traffic")" "$total"
}

beat_while_uploading() {
    [ -n "$total" ] || total=$(awk '/upload$/' "$task/found" | sum_column 3)
    send_progress "$(sum_column 1 <"$phase_traffic")" "$total"
}

# Also stops a command that was cancelled or superseded.
beat_while_running() {
    s5 cp --raw "$markers.command.begin" "$io.owner" || return
    read -r owner <"$io.owner"
    [ "$owner" = "$execution" ] || { stop_command; exit; }
    send_logs
    read_peak
    send_progress $((peak_kb * 1024)) $((slot_memory_mb * 1048576))
}

send_logs() {
    local sizes stream
    sizes=$(stat -c %s "$task/out" "$task/err")
    [ "$sizes" != "$sent_sizes" ] || return 0
    # A file that grows while it is sent would fail its checksum.
    for stream in out err log; do head -c "$LIVE_LOG_BYTES" "$task/$stream" >"$io.live.$stream"; done
    list_logs "$io.live." >"$io.list"
    copy_once "$io.list" && sent_sizes=$sizes
}

# send_progress BYTES OF_BYTES
send_progress() {
    [ "$1" != "$sent_progress" ] || return 0
    printf '{"format": 1, "phase": "%s", "bytes": %s, "of_bytes": %s}\n' "$phase" "$1" "$2" >"$io.progress"
    s5 cp --raw "$io.progress" "$records$execution/progress.json" && sent_progress=$1
}

sum_column() {
    awk -F "$TAB" -v column="$1" '{ sum += $column } END { printf "%.0f", sum }'
}
