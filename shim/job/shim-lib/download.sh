# shellcheck shell=dash disable=SC2016 # single quotes hold awk
# Downloading, with proof: s5cmd accepts a flipped byte. The `aws` stand-in uses this file too.
#
# A fetch list has `KIND SIZE ETAG PART URL NAME` lines.
#   KIND  f a file, x an executable, d an empty directory, t a tar to unpack as the directory that holds it,
#         w a hint that the prefix URL holds many of the files, which go under NAME
#         A line `m TIME NAME...` gives those files their time.
#   PART  what the ETag is a digest of: 0 the whole, N parts of N MiB, - nothing known. With a ? it is a guess.
#         With m, ETAG is the MD5 that a manifest gives, whatever the store's own is.

# download LIST DIRECTORY [FLAGS]. On failure, $trouble is `changed` if $complaint is the address of such an object.
download() {
    local wanted hints digests doubts round=0
    wanted=$(sift '!/^[dmw]/' "$1") && hints=$(sift '/^w/ { print $5, $6 }' "$1") || crash "list the inputs"
    while [ -n "$wanted" ]; do
        pending=$(list_copies "$wanted" "$2") || crash "list the inputs"
        persist download_once "$wanted" "$2" "${3-}" || return $?
        digests=$(cat "$task/digests" && digest_whole "$wanted" "$2") &&
            doubts=$(sift unproven.awk "$digests" "$wanted") || crash "verify the inputs"
        [ -n "$doubts" ] || return 0

        persist ask_each "head --raw" "$(sift '{ print $5 }' "$doubts")" || return $?
        reply=$(sift objects.awk "$reply") && wanted=$(sift doubts.awk "$reply" "$doubts") || crash "verify the inputs"
        case $wanted in
        changed*) trouble=changed complaint=${wanted#changed } && return 1 ;;
        damaged*)
            complaint=${wanted%%"$NEWLINE"*} && wanted=${wanted#*"$NEWLINE"} round=$((round + 1))
            trouble=corrupt complaint="it arrived damaged: ${complaint#damaged }"
            [ "$round" -lt "$tries" ] || return 1
            back_off "$round"
            ;;
        esac
    done
}

# list_copies LIST DIRECTORY
list_copies() {
    sift 'list == 0 { into = $0; next } { print $5, into "/" $6 }' "$2" "$1"
}

# download_once LIST DIRECTORY FLAGS copies what is pending. Large files are digested as they arrive.
download_once() {
    local large doomed digester status
    large=$(sift '/^[fxt]/ && $4 + 0 > 0' "$1") || crash "list the inputs"
    save "$task/digests" '' "$task/downloading" ''
    if [ -n "$large" ]; then
        # Whatever has such a name now is not what is about to arrive.
        doomed=$(sift 'list == 0 { large[$5]; next } $1 in large { print $2 }' "$large" "$pending") &&
            in_batches "$doomed" rm -f || crash "remove a damaged input"
        background save_digests digest_large "$large" "$2"
        digester=$!
    fi
    copy_in_bulk "$large" "$2" && copy_pending "$3"
    status=$?
    case $reply in *"ERROR s5cmd died"* | *"too many open files"*)
        give_up_on_store "s5cmd was killed or hit the limit of open files, and may have left partial downloads."
        ;;
    esac
    [ -z "$large" ] || { rm "$task/downloading" && wait "$digester"; } || crash "verify the inputs"
    return "$status"
}

# copy_in_bulk LARGE DIRECTORY takes the caller's $hints, once. A wildcard saves a request for each file. Among
# thousands of small files a large one would arrive last, so the first few have an s5cmd to themselves.
copy_in_bulk() {
    local prefixes="$hints" first doomed asked="$pending" wildcard_pid
    [ -n "$prefixes" ] || return 0
    hints='' reply=''
    first=$(sift 'NR <= 8' "$1") && first=$(list_copies "$first" "$2") || crash "list the inputs"
    background save_bulk_replies "$prefixes" "$2" "$first"
    wildcard_pid=$!
    [ -z "$first" ] || ask_each "cp --raw --part-size $part_size_mb" "$first"
    wait "$wildcard_pid" && reply=$reply$NEWLINE$(cat "$task/replies") || crash "fetch the inputs"
    # A wildcard also brings whatever has appeared since the launcher listed the keys.
    doomed=$(sift strays.awk "$2" "$prefixes" "$asked" "$reply") && in_batches "$doomed" rm -f ||
        crash "remove a stray input"
    drop_copied
    case $reply in *"ERROR s5cmd died"* | *"too many open files"* | *"ERROR no data moved"*) return 1 ;; esac
}

save_bulk_replies() {
    [ -z "$3" ] || give_way
    reply=$(each "$1" copy_by_wildcard "$2" "$3") && save "$task/replies" "$reply"
}

# copy_by_wildcard DIRECTORY EXCEPT PREFIX NAME. s5cmd splits a pattern at its commas.
copy_by_wildcard() {
    local exclusions IFS="$NEWLINE"
    exclusions=$(sift 'list == 0 { prefix = $0; next } index($1, prefix) == 1 {
        pattern = substr($1, length(prefix) + 1); gsub(/[, ]/, "?", pattern); print "--exclude=" pattern
    }' "$3" "$2") || return $?
    # shellcheck disable=SC2086 # each exclusion is one word
    s5 cp --part-size "$part_size_mb" --exclude '*..*' $exclusions "$3*" "$1/${4%.}" </dev/null || :
}

# save_digests COMMAND... runs in the background, and keeps what that prints.
save_digests() {
    give_way
    reply=$("$@") && save "$task/digests" "$reply$NEWLINE"
}

# digest_whole LIST DIRECTORY prints `MD5  ./NAME` for the files that are not digested in parts.
digest_whole() (
    names=$(sift '!/^[dmw]/ && $4 + 0 == 0 { print "./" $6 }' "$1") && cd "$2" && in_batches "$names" md5sum
)

# digest_large LIST DIRECTORY prints `ETAG  ./NAME` for the others, as the store would compute it.
digest_large() (
    names=$(sift '/^[fxt]/ && $4 + 0 > 0 { print $2, $4 + 0, "./" $6 }' "$1") && cd "$2" && each "$names" digest_in_parts
)

# digest_in_parts SIZE PART_MIB FILE: the MD5 of the parts' MD5s. s5cmd renames a file into place once it is whole.
digest_in_parts() {
    local parts=$((($1 - 1) / ($2 * 1048576) + 1)) digests
    while [ ! -e "$3" ] && [ -e "$task/downloading" ]; do nap 0.1; done
    [ -e "$3" ] || return 0
    digests=$(digest_every_other_part 0 "$parts" "$2" "$3" & digest_every_other_part 1 "$parts" "$2" "$3"; wait)
    digests=$(sift octets.awk "$parts" "$digests") || return $?
    # shellcheck disable=SC2059 # octal escapes are how sh writes raw bytes
    digests=$(printf "$digests" | md5sum) && printf '%s-%s  %s\n' "${digests%% *}" "$parts" "$3"
}

# digest_every_other_part FIRST PARTS PART_MIB FILE prints `NUMBER MD5`.
# md5sum cannot read a range. Each part goes through one reused file, which costs far less than a pipe.
digest_every_other_part() {
    local number="$1" piece="$task/piece$1" digest
    while [ "$number" -lt "$2" ]; do
        [ "$number" -lt $(($2 - 1)) ] || rm -f "$piece" || return $? # the last part may be shorter
        dd if="$4" of="$piece" bs=1048576 skip=$((number * $3)) count="$3" conv=notrunc 2>/dev/null &&
            digest=$(md5sum <"$piece") || return $?
        echo "$number$TAB$digest"
        number=$((number + 2))
    done
    rm -f "$piece"
}
