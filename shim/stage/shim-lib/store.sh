# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# s5cmd, with the timeout and the retries that it lacks. Its output lands in $io.out and $io.err.

s5() {
    local pid watchdog_pid status workers=8 heap_growth=100
    # The first figures fit in the smallest slot. Memory to spare buys more requests in flight, and less collecting.
    [ "$slot_memory_mb" -lt 512 ] || workers=32 heap_growth=400
    (
        load_keys
        GOGC=$heap_growth exec "$s5cmd" --retry-count 2 --numworkers "$workers" "$@"
    ) </dev/null >"$io.out" 2>"$io.err" &
    pid=$!
    watchdog "$pid" &
    watchdog_pid=$!
    wait "$pid"
    status=$?
    kill -KILL "$watchdog_pid" 2>/dev/null
    ! died "$status" || : >"$task/s5cmd-died"
    [ -e "$io.stalled" ] || return "$status"
    rm "$io.stalled"
    echo "ERROR no data moved for $stall_seconds s" >"$io.err"
    return 1
}

# died STATUS: s5cmd ended without tidying up. It does so when out of file descriptors, and then complains on stdout.
died() {
    [ "$1" -gt 1 ] || { [ "$1" -eq 1 ] && [ -s "$io.out" ] && ! awk '/^ERROR / { exit 1 }' "$io.out"; }
}

load_keys() {
    # shellcheck source=/dev/null
    . "$shipped/shim-keys"
    [ ! -f "$shipped/shim-ca.pem" ] || export AWS_CA_BUNDLE="$shipped/shim-ca.pem"
}

# Also lists in $traffic the bytes that each second wrote, whether to the disk or to the store.
watchdog() {
    local idle=0 before=0 counted=0 moved received sent
    while sleep 1 && [ -d "/proc/$1" ]; do
        if { read -r _ received && read -r _ sent; } 2>/dev/null <"/proc/$1/io"; then
            moved=$(((received + sent) / 1024))
            echo $((sent - counted)) >>"$traffic" && counted=$sent
        else
            moved=$(awk '{ print $14 + $15 }' "/proc/$1/stat") # a kernel without I/O accounting: CPU time
        fi
        if [ "$moved" = "$before" ]; then idle=$((idle + 1)); else idle=0 before=$moved; fi
        if [ "$idle" -ge "$stall_seconds" ]; then
            : >"$io.stalled"
            # If it is asked, s5cmd removes the partial files of its downloads.
            kill -TERM "$1" && sleep 5 && kill -KILL "$1"
            return
        fi
    done
}

# copy_once LIST copies each `SOURCE<tab>DESTINATION` line, and leaves in LIST those that failed.
copy_once() {
    run_copies "$1" && return
    drop_copied "$1"
    return 1
}

run_copies() {
    awk -F "$TAB" -v part="$part_size_mb" '
        function quoted(text) { gsub(/\047/, "\047\"\047\"\047", text); return "\047" text "\047" }
        { print "cp --raw --part-size", part, quoted($1), quoted($2) }' "$1" >"$io.script" || return
    s5 run "$io.script"
}

drop_copied() {
    awk -F "$TAB" 'FILENAME == ARGV[1] { copied[$0]; next } !(("cp " $1 " " $2) in copied)' "$io.out" "$1" >"$io.left"
    mv "$io.left" "$1"
}

copy_all() {
    [ ! -s "$1" ] || persist copy_once "$1"
}

# copy SOURCE DESTINATION
copy() {
    persist s5 cp --raw "$1" "$2"
}

# Repeats a store command while the trouble may pass. Trouble that would stop any task ends the job;
# otherwise this fails, with the kind in $trouble and the store's words in $complaint.
persist() {
    local try=1 most="$tries"
    # Giving up is cheap before the command has run, and wasteful after.
    [ -z "$started" ] || most=$((tries * 2))
    until "$@"; do
        diagnose
        case $trouble in
        absent | denied | refused | full) return 1 ;;
        expired) give_up "$EXIT_EXPIRED" "The job's S3 keys have expired. Renew them, then use \`shim retry\`." ;;
        certificate) give_up "$EXIT_CERTIFICATE" "The store's certificate is not trusted: $complaint" ;;
        clock) give_up_on_store "The worker's clock is more than 15 minutes off from the store's." ;;
        esac
        [ "$try" -lt "$most" ] || give_up_on_store "Cannot reach the store: $complaint"
        log "Will try again: $complaint"
        pause "$try"
        try=$((try + 1))
    done
}

give_up_on_store() {
    [ -z "$started" ] || give_up "$EXIT_STORE_AFTER" "$1"
    give_up "$EXIT_STORE_BEFORE" "$1 Your command did not start."
}

# Doubles up to half a minute, with jitter so that a thousand jobs do not return at once.
pause() {
    read_clock
    sleep "$((1 << ($1 < 6 ? $1 - 1 : 5))).$(((now_ms / 10 + $$) % 10))"
}

diagnose() {
    # An absent object counts only when nothing else went wrong.
    complaint=$(awk '/no object found$|not found$|NoSuchKey/ { absent = $0; next } !other { other = $0 }
        END { line = other ? other : absent; sub(/^ERROR /, "", line); sub(/,? request id: .*/, "", line); print line }
        ' "$io.err")
    case ${complaint##*\": } in
    *ExpiredToken* | *InvalidToken*) trouble=expired ;;
    *RequestTimeTooSkewed*) trouble=clock ;;
    *x509:*) trouble=certificate ;;
    *"no object found" | *"not found" | *NoSuchKey*) trouble=absent ;;
    *RequestTimeout* | *BadDigest* | *SHA256Mismatch* | *IncompleteBody* | *"code: 408"* | *"code: 429"*) trouble=passing ;;
    *"code: 403"*) if keys_expire_within 0; then trouble=expired; else trouble=denied; fi ;;
    *"no space left"* | *"quota exceeded"*) trouble=full ;;
    *"code: 4"* | *"code: 507"* | *"permission denied"* | *" a directory"* | *"file name too long"*) trouble=refused ;;
    *) trouble=passing ;;
    esac
}

keys_expire_within() {
    local expiry
    read -r _ _ expiry <"$shipped/shim-keys"
    [ "$expiry" != never ] && [ $(($(date +%s) + $1)) -ge "$expiry" ]
}

# Turns the last store failure into a failure of the task, for the given cause.
fail_transfer() {
    if [ "$trouble" = full ]; then fail disk "The worker's disk is full: $complaint"; else fail "$1" "$2: $complaint"; fi
}
