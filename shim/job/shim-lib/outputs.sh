# shellcheck shell=dash disable=SC2016 # single quotes hold awk
# Storing the outputs, and accounting for them in a manifest.
#
# What was found is a list of `KIND MODE SIZE URL NAME PATH HOW` lines.
#   HOW  home: it goes to the work directory; away: it goes elsewhere; stored: a mount has stored it already

MANIFEST='shim-manifest 1'
FEW_FILES=8
FEW_BYTES=1048576

store_outputs() {
    local after found
    measure_disk
    [ -n "$replaced" ] || ! has_only_printed || return 0
    case $NEWLINE$outputs in *"${NEWLINE}new$TAB.$TAB"*) ! is_fuse "$work" || each "$input_names" unlink_input ;; esac ||
        crash "remove the links to the inputs"
    after=$(each "$outputs" survey_or_report 2>&1) || crash "list the outputs"
    found=$(sift outputs.awk "$workdir$TAB$records$execution/files/$TAB${cause:+failed}$TAB$wrapper" \
        "$protected" "$before" "$after") || crash "list the outputs"
    case $found in '!'*)
        complaint=${found%%"$NEWLINE"*} && found=${found#"$complaint"}
        fail output "${complaint#!}"
        ;;
    esac
    has_stored=${found:+yes}
    [ -z "$found" ] || upload_few "$found" || upload "$found"
    [ -n "$cause" ] || [ -z "$replaced" ] || remove_replaced "$found"
}

# A short task that wrote no file is spared the survey.
has_only_printed() {
    local listing
    [ "$outputs" = "new$TAB.$TAB.$TAB./$TAB$workdir$TAB-" ] && listing=$(ls -A "$work" 2>&1) && [ -z "$listing" ]
}

survey_or_report() {
    survey "$@" || echo "Not all of ${3#./} could be listed in $2. Check its permissions."
}

# upload_few FOUND: a success's few small files go by courier, with its manifest and its streams. It fails for any
# others, and after any trouble.
upload_few() {
    local files='' copies='' file_count=0 bytes=0 digests manifest accounts
    [ -z "$cause" ] && each "$1" add_small_file || return $?
    digests=$(in_batches "$files" exec md5sum) && manifest=$(sift manifest.awk final "$digests" '' "$1") &&
        accounts=$(print_manifest_copy && print_log_copies "$task/" out err) || crash "digest the outputs"
    save "$task/manifest" "$MANIFEST$NEWLINE$manifest$NEWLINE"
    as_owner in_turn "$accounts" && as_owner in_turn "$copies" || return $?
    has_sent_streams=yes
    case $NEWLINE$manifest in *"${NEWLINE}f$TAB"[1357]* | *"${NEWLINE}f$TAB"????"$TAB"*) store_modes "$manifest" ;; esac
    return 0
}

# add_small_file KIND MODE SIZE URL NAME PATH HOW
add_small_file() {
    file_count=$((file_count + 1)) bytes=$((bytes + $3))
    case $4$6 in *\'*) return 1 ;; esac
    files=$files$6$NEWLINE copies="${copies}cp --raw '$6' '$4'$NEWLINE"
    [ "$1 $7" = "f home" ] && [ "$file_count" -le "$FEW_FILES" ] && [ "$bytes" -le "$FEW_BYTES" ]
}

# upload FOUND. Nothing goes to another place until all that belongs in the work directory is there.
upload() {
    local manifest home away files digester digests unstored=''
    files=$(sift '/^f/ { print $6 }' "$1") && home=$(sift '/^f.*home$/ { print $6, $4 }' "$1") &&
        away=$(sift '/^f.*away$/ { print $6, $4 }' "$1") && manifest=$(sift manifest.awk draft '' '' "$1") ||
        crash "list the outputs"
    # The draft goes first. It tells a rival to wait, and a launcher what this execution may have written.
    save "$task/manifest" "$MANIFEST$NEWLINE$manifest$NEWLINE"
    background save_digests in_batches "$files" md5sum
    digester=$!
    log "Storing the outputs."
    start_heartbeat beat_while_uploading "$1"
    if ! persist as_owner in_turn "$(print_manifest_copy)"; then
        unstored=$home$NEWLINE$away
    elif [ -n "$home" ] && ! store_all "$home"; then
        unstored=$pending$NEWLINE$away
    elif [ -n "$away" ] && ! store_all "$away"; then
        unstored=$pending
    fi
    stop_heartbeat
    [ -z "$unstored" ] || fail_transfer output "An output cannot be stored"

    wait "$digester" && digests=$(cat "$task/digests") &&
        manifest=$(sift manifest.awk final "$digests" "$unstored" "$1") || crash "digest the outputs"
    [ -n "$cause" ] || [ "$(count "$manifest")" -eq "$(count "$1")" ] || crash "account for every output"
    save "$task/manifest" "$MANIFEST$NEWLINE${manifest:+$manifest$NEWLINE}"
    store_modes "$manifest"
}

# store_all COPIES
store_all() {
    pending=$1
    persist as_owner copy_pending
}

# store_modes MANIFEST. Objects have no mode, and an empty directory has no object. A later task that takes these
# as inputs finds them in a small manifest beside them.
store_modes() {
    local modes copies
    modes=$(sift modes.awk "$1") || crash "list the outputs' modes"
    [ -n "$modes" ] || return 0
    save "$task/modes" "$MANIFEST$NEWLINE$modes$NEWLINE"
    copies=$(sift mode_homes.awk "$task/modes$TAB$workdir$TAB$execution" "$outputs" "$modes") ||
        crash "list the outputs' modes"
    store_all "$copies" || fail_transfer output "The outputs' modes cannot be stored"
}

# remove_replaced FOUND: what earlier executions stored goes only now, when all that replaces it is safe.
remove_replaced() {
    local stale
    stale=$(sift 'list == 0 { found[$4]; next } !($0 in found)' "$1" "$replaced") || crash "list the earlier outputs"
    [ -z "$stale" ] || persist as_owner ask_each "rm --raw" "$stale" || case $trouble$complaint in
    absent*) ;;
    # s5cmd deletes one by one only at Google's own address. The manifest still tells the new from the old.
    *NotImplemented*) log "This store has no bulk delete, so an earlier execution's files stay beside the outputs." ;;
    *) fail_transfer output "An earlier output cannot be deleted" ;;
    esac
}
