# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Bringing inputs to the task, verified.
#
# A parcel is a file of `KIND SIZE ETAG PART URL NAME` lines, split by tabs.
#   KIND  f a file, x an executable, d an empty directory, t a tar to unpack as the directory that holds it,
#         w a hint that the prefix URL holds many of the files, which go under NAME
#   PART  what the ETag is a digest of: 0 the whole, N parts of N MiB, - unknown

fetch_inputs() {
    local parcel role sharing directory target source
    clear_scratch
    mkdir -p "$work"
    while IFS=$TAB read -r parcel role sharing directory target source; do
        case $role in
        workdir) directory=$work target=$work ;;
        inputs) if [ -n "$work_mounted" ]; then directory=$task/fetched; else directory=$work; fi ;;
        esac
        mount_instead "$role" "$source" "$target" && continue
        [ -z "$cause" ] && place "$parcel" "$role" "$sharing" "$directory" "$target" || return
    done <"$task/places"
    [ -z "$work_mounted" ] || link_inputs
    remember_what_exists
}

# place PARCEL ROLE SHARING DIRECTORY TARGET
place() {
    local list="$task/$1" kept="$job/kept$4/$1"
    [ -s "$list" ] && [ ! -e "$kept" ] || return 0
    [ -n "$heartbeat_pid" ] || start_heartbeat beat_while_fetching
    mkdir -p "$4"
    from_cache "$1" "$3" "$4" || download "$list" "$4" || fail_transfer input "An input cannot be fetched" || return
    (cd "$4" && arrange "$list") 2>"$io.err" || fail input "An input cannot be unpacked: $(cat "$io.err")" || return
    [ "$2" != read-only ] || { chmod -R a-w "$5" && mkdir -p "$kept"; }
}

arrange() {
    local kind name
    awk -F "$TAB" '/^[xdt]/ { print $1 "\t./" $6 }' "$1" >"$io.special"
    [ -s "$io.special" ] || return 0
    awk '/^x/ { print substr($0, 3) }' "$io.special" | for_each_line chmod +x || return
    while IFS=$TAB read -r kind name; do
        case $kind in
        d) mkdir -p "$name" ;;
        t) tar -xf "$name" -C "${name%/*}" && rm "$name" ;;
        esac || return
    done <"$io.special"
}

# download PARCEL DIRECTORY. s5cmd accepts a flipped byte, so whatever fails the check is fetched again.
download() {
    local round=1 status
    awk '!/^[dw]/' "$1" >"$io.wanted"
    while [ -s "$io.wanted" ]; do
        if [ "$round" -gt 1 ]; then
            trouble=corrupt complaint="it arrived damaged: $(awk -F "$TAB" '{ print $5; exit }' "$io.wanted")"
            [ "$round" -le "$tries" ] || return
            log "Will try again: $complaint"
            pause $((round - 1))
        fi
        list_copies "$2" <"$io.wanted" >"$io.list"
        start_digesting "$io.wanted" "$2"
        [ "$round" -gt 1 ] || copy_in_bulk "$1" "$2" "$io.list"
        copy_all "$io.list"
        status=$?
        finish_digesting
        [ ! -e "$task/s5cmd-died" ] ||
            give_up_on_store "s5cmd was killed or hit the limit of open files, and may have left partial downloads."
        [ "$status" -eq 0 ] && find_damaged "$io.wanted" "$2" || return
        mv "$io.damaged" "$io.wanted"
        round=$((round + 1))
    done
}

# list_copies DIRECTORY turns the lines of a parcel into those of a list.
list_copies() {
    into=$1 awk -F "$TAB" '{ print $5 "\t" ENVIRON["into"] "/" $6 }'
}
