# shellcheck shell=dash
# Inputs by URL. HTCondor has fetched them before the job starts, and does not verify them.

# place_url FILE NAME SIZE CHECKSUM VERB URL. SIZE is 0 and CHECKSUM is - if there is none. VERB is mv or cp.
place_url() {
    local found path="$work/$2"
    ! is_fuse "$work" || path=$task/fetched/$2
    [ -f "$shipped/$1" ] || fail input "HTCondor did not bring $6 as a file." || return $?
    mkdir -p "${path%/*}" && "$5" "$shipped/$1" "$path" && chmod 644 "$path" || cannot_write "$path"
    found=$(stat -c %s "$path") || crash "verify $2"
    [ "$3" -eq 0 ] || [ "$found" = "$3" ] ||
        fail input "$6 had $3 bytes when the task was submitted, and $found arrived. Run it again." || return $?
    [ "$4" != - ] || return 0
    found=$("${4%=*}sum" <"$path") || give_up "$EXIT_IMAGE" "The image has no ${4%=*}sum to verify $2 with. Use #md5=."
    [ "${found%% *}" = "${4#*=}" ] || fail input "$6 has the ${4%=*} ${found%% *}, and not the one that was given."
}
