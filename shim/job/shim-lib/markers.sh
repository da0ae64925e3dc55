# shellcheck shell=dash
# Markers, records and notes: how the task ended. See docs/formats.md.

NOT_THE_COMMAND=125

decide_state() {
    ! has_outgrown || { state=queued && return $?; }
    case $cause in
    '') state=succeeded ;;
    command) if [ "$command_failures" -lt "$retries" ]; then state=queued; else state=failed; fi ;;
    memory) if [ "$memory_failures" -lt "$memory_retries" ]; then state=queued; else state=failed; fi ;;
    *) state=failed ;;
    esac
}

# The marker is sent only once the store has the record and the manifest, and the note only after the marker.
publish() {
    local record note claimed="$quoted_markers.command.begin" marker="cp --raw '$job/exitcode' $quoted_markers.exitcode"
    [ "$state" = queued ] || decide_state
    [ "$state" != succeeded ] || reason="Every output is stored."
    case $cause in '' | command) ;; *) [ -n "$outgrown" ] || exit_code='' ;; esac
    log "Ending as $state."
    save_record
    record=$(print_record_copies) || crash "list its records"
    write_note
    save "$job/exitcode" "${exit_code:-$NOT_THE_COMMAND}"
    if [ "$state" = queued ]; then
        persist as_owner in_turn "$record" "$note"
    elif is_brief_and_followed; then
        persist as_owner in_turn "$record" && save "$job/unsent" "$marker$NEWLINE$note$NEWLINE$claimed$NEWLINE$execution$NEWLINE"
    else
        persist as_owner in_turn "$record" && persist as_owner in_turn "$marker" "$note"
    fi || refuse_store
}

# Then its marker and its note go with the next task's first requests. If the job is killed meanwhile, little is lost.
is_brief_and_followed() {
    [ $(((index + 1) % pack)) != 0 ] && [ $((index + 1)) -lt "$task_count" ] && [ -z "$has_checkpoints" ] &&
        [ $((now_ms - begun_ms)) -lt 5000 ]
}

# Sets the caller's $marker, $note, $claimed and $claimant: two commands, the address of a claim, and whose it was.
read_unsent() {
    marker='' note='' claimed='' claimant=''
    [ ! -s "$job/unsent" ] || { read -r marker && read -r note && read -r claimed && read -r claimant; } <"$job/unsent" ||
        crash "read $job/unsent"
}

# Unless another execution has taken that task since.
send_unsent() {
    local marker note claimed claimant
    read_unsent
    [ -z "$marker" ] || ! read_small "$claimed" || [ "$reply" != "$claimant" ] || in_turn "$marker" "$note" || return $?
    save "$job/unsent" ''
}

# One try at each request, because the worker is about to kill the job.
publish_briefly() {
    local note
    stall_seconds=15
    dismiss_couriers
    glance_at_owner || owner=''
    save_record
    write_note
    [ -z "$has_stored" ] || [ -n "$owner" ] || note=$note$NEWLINE$(print_overlap_note "$execution" output)
    in_turn "$(print_record_copies)$NEWLINE$note"
}

# Sets the caller's $note, to the command that sends it.
write_note() {
    save "$job/reason" "$reason"
    note="cp --raw '$job/reason' $quoted_notes$index.$execution.$state.${cause:-none}.${exit_code:-none}"
}

print_record_copies() {
    printf '%s\n' "cp --raw '$task/record.json' $quoted_records$execution/record.json"
    if [ "$state $has_sent_streams" = "succeeded yes" ]; then
        print_log_copies "$task/" log
    else
        print_manifest_copy && print_log_copies "$task/" out err log
    fi
}

print_manifest_copy() {
    printf '%s\n' "cp --raw '$task/manifest' $quoted_records$execution/manifest"
}

# print_log_copies PREFIX STREAM... An execution keeps its logs, and the owner also shows them as markers.
print_log_copies() {
    local prefix="$1" stream copy
    shift
    for stream; do
        if [ "$stream" = err ] && [ "$state" != queued ] && [ -e "${prefix}out.altered" ]; then
            echo "shim: A secret's value stands in the command's stdout, and is stored as stars." >>"${prefix}err"
            rm "${prefix}out.altered"
        fi
        # The log has the command's words only if it has adopted a wrapper's.
        [ "$stream$wrapper" = log ] || mask "$prefix$stream"
        copy="cp --raw --part-size $part_size_mb '$prefix$stream'"
        [ ! -s "$prefix$stream" ] || printf '%s\n' "$copy $quoted_records$execution/$stream"
        case $owner in "$execution" | cancelled) printf '%s\n' "$copy $quoted_markers.command.$stream" ;; esac
    done
}

save_record() {
    local mode=fetch quoted_cause=null
    [ -z "$mounted" ] || mode=mount
    [ -z "$cause" ] || quoted_cause=\"$cause\"
    read_samples
    save "$task/record.json" "{\"format\": 1, \"token\": \"$token\", \
\"execution\": \"$execution\", \"host\": \"$host\", \"failed_host\": \"$failed_host\", \"staging\": \"$mode\", \
\"state\": \"$state\", \"cause\": $quoted_cause, \"exit_code\": ${exit_code:-null}, \
\"fetch_ms\": $fetch_ms, \"run_ms\": $run_ms, \"upload_ms\": $upload_ms, \"peak_memory_kb\": $peak_kb, \
\"cpu_ms\": $cpu_ms, \"disk_kb\": $disk_kb, \"slot_memory_mb\": $slot_memory_mb, \"slot_disk_kb\": $slot_disk_kb}$NEWLINE"
}
