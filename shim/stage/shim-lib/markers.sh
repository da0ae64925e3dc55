# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Markers, records and notes: who owns the work directory, and how the task ended. See docs/formats.md.

# Prints settings for the record, from the ads that HTCondor gives a job. Only plain values are taken.
describe_slot() {
    read -r host </proc/sys/kernel/hostname
    case $host in *[!A-Za-z0-9._-]*) host=unknown ;; esac
    echo "host=$host slot_memory_mb=0 slot_disk_kb=0"
    [ ! -r "${_CONDOR_MACHINE_AD-}" ] || awk '
        /^Machine = "[A-Za-z0-9._-]+"$/ { print "host=" $3 }
        /^Memory = [0-9]+$/ { print "slot_memory_mb=" $3 }
        /^Disk = [0-9]+$/ { print "slot_disk_kb=" $3 }' "$_CONDOR_MACHINE_AD"
}

name_execution() {
    local uuid
    read -r uuid </proc/sys/kernel/random/uuid
    read_clock
    execution=$token-${uuid%%-*} begun_ms=$now_ms owner=''
    printf %s "$execution" >"$task/begin"
}

# One job can start many times, and must not run again what has ended. Counts the failed tries, too.
already_ended() {
    local line marked=''
    command_failures=0 memory_failures=0
    printf '%s\n' "ls '$notes$index.'" "ls $quoted_markers.exitcode" >"$io.script"
    # Past the point that any earlier start reached, a task can only have been cancelled, so one call also begins it.
    [ ! -e "$job/new-ground" ] || { echo "cp --raw '$task/begin' $quoted_markers.command.begin" >>"$io.script" && owned; }
    persist s5 run "$io.script" || [ "$trouble" = absent ] || refuse_store
    [ -s "$io.out" ] || : >"$job/new-ground"
    while read -r line; do
        case $line in
        "cp "*) ;;
        *.exitcode) marked=yes ;;
        *.succeeded.* | *.failed.* | *.cancelled.*) return 0 ;;
        *.queued.command.*) command_failures=$((command_failures + 1)) ;;
        *.queued.memory.*) memory_failures=$((memory_failures + 1)) ;;
        esac
    done <"$io.out"
    [ -n "$marked" ] && is_marker_genuine
}

# A marker without its note: either this task died between the two, or the marker is stale and is removed.
is_marker_genuine() {
    local record=''
    read_owner
    case $owner in "$token"-*) ! copy "$records$owner/record.json" "$io.record" || read -r record <"$io.record" ;; esac
    case $record in *'"state": "succeeded"'* | *'"state": "failed"'*) return 0 ;; esac
    persist s5 rm --raw "$markers.exitcode" || refuse_store
    return 1
}

refuse_store() {
    give_up "$EXIT_DENIED" "The store refuses the job: $complaint"
}

begin() {
    ! keys_expire_within "$time_limit" ||
        give_up "$EXIT_EXPIRED" "The job's S3 keys expire before it could finish. Give it keys that last longer."
    log "Execution $execution on $host."
    [ "$owner" = "$execution" ] || { owned && copy "$task/begin" "$markers.command.begin"; } || refuse_store
}

# Notes that `.command.begin` names this execution as of now.
owned() {
    read_clock
    owner=$execution owned_ms=$now_ms
}

read_owner() {
    owner=''
    if copy "$markers.command.begin" "$io.owner"; then
        read -r owner <"$io.owner" || :
    else
        [ "$trouble" = absent ] || refuse_store
    fi
}

decide_state() {
    case $cause in
    '') state=succeeded ;;
    command) if [ "$command_failures" -lt "$retries" ]; then state=queued; else state=failed; fi ;;
    memory) if [ "$memory_failures" -lt "$memory_retries" ]; then state=queued; else state=failed; fi ;;
    *) state=failed ;;
    esac
}

# An execution that `.command.begin` no longer names stores nothing more outside its own record.
check_ownership() {
    # No job can be started again so soon, and asking would itself take about as long.
    read_clock
    [ $((now_ms - ${owned_ms:-0})) -ge 500 ] || return 0
    read_owner
    [ "$owner" != "$execution" ] || { owned && return; }
    log "Stopped: .command.begin now holds '$owner'."
    state=queued cause='' exit_code='' reason="Superseded by another execution."
    case $owner in
    cancelled | "$token"-*) ;;
    *) state=failed cause=lost reason="Another submission took over the work directory." ;;
    esac
    list_evidence >"$io.list"
    copy_all "$io.list"
    [ "$state" = queued ] || write_note
    # If the other execution is itself a straggler, the job must come back to finish the task.
    case $owner in "$token"-*) exit "$EXIT_RERUN" ;; *) exit 0 ;; esac
}

publish() {
    [ "$state" = queued ] || decide_state
    case $cause in '' | command) ;; *) exit_code='' ;; esac
    log "Ending as $state."
    list_evidence >"$io.list"
    copy_all "$io.list" || refuse_store
    if [ "$state" != queued ]; then
        printf %s "${exit_code:-$NOT_THE_COMMAND}" >"$task/exitcode"
        copy "$task/exitcode" "$markers.exitcode" || refuse_store
    fi
    write_note
}

write_note() {
    list_note >"$io.list"
    copy_all "$io.list" || refuse_store
}

# One try at each request, because the worker is about to kill the job.
publish_briefly() {
    io=$task/evicted stall_seconds=15 owner=''
    ! s5 cp --raw "$markers.command.begin" "$io.owner" || read -r owner <"$io.owner"
    { list_evidence && list_note; } >"$io.list"
    copy_once "$io.list"
}

list_note() {
    printf %s "$reason" >"$task/reason"
    printf '%s\t%s\n' "$task/reason" "$notes$index.$execution.$state.${cause:-none}.${exit_code:-none}"
}

list_evidence() {
    write_record >"$task/record.json"
    write_manifest >"$task/manifest"
    cp "$task/log" "$task/final.log"
    printf '%s\t%s\n' "$task/record.json" "$records$execution/record.json" "$task/manifest" "$records$execution/manifest"
    list_logs "$task/" "$task/final.log"
}

# list_logs PREFIX [LOG]: an execution keeps its logs, and the owner also shows them as markers.
list_logs() {
    local stream file
    for stream in out err log; do
        file=$1$stream
        [ "$stream" != log ] || file=${2:-$file}
        [ ! -s "$file" ] || printf '%s\t%s\n' "$file" "$records$execution/$stream"
        case $owner in "$execution" | cancelled) printf '%s\t%s\n' "$file" "$markers.command.$stream" ;; esac
    done
}

write_record() {
    local mode=fetch quoted_cause=null
    read_peak
    [ ! -f "$task/mounted" ] || mode=mount
    [ -z "$cause" ] || quoted_cause=\"$cause\"
    printf '{"format": 1, "token": "%s", "execution": "%s", "host": "%s", "staging": "%s", ' \
        "$token" "$execution" "$host" "$mode"
    printf '"state": "%s", "cause": %s, "exit_code": %s, ' "$state" "$quoted_cause" "${exit_code:-null}"
    printf '"fetch_ms": %d, "run_ms": %d, "upload_ms": %d, ' "$fetch_ms" "$run_ms" "$upload_ms"
    printf '"peak_memory_kb": %d, "disk_kb": %d, "slot_memory_mb": %d, "slot_disk_kb": %d}\n' \
        "$peak_kb" "${disk_kb:-0}" "$slot_memory_mb" "$slot_disk_kb"
}
