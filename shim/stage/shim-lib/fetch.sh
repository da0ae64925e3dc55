# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Bringing inputs to the task, verified.
#
# A parcel is a file of `KIND SIZE ETAG PART URL NAME` lines, split by tabs.
#   KIND  f a file, x an executable, d an empty directory, t a tar to unpack as the directory that holds it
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
    mkdir -p "$4"
    from_cache "$1" "$3" "$4" || download "$list" "$4" || fail_transfer input "An input cannot be fetched" || return
    (cd "$4" && arrange "$list") 2>"$io.err" || fail input "An input cannot be unpacked: $(cat "$io.err")" || return
    [ "$2" != read-only ] || { chmod -R a-w "$5" && mkdir -p "$kept"; }
}

arrange() {
    local kind name
    awk -F "$TAB" '$1 != "f" { print $1 "\t./" $6 }' "$1" >"$io.special"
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
    local round=1
    awk '!/^d/' "$1" >"$io.wanted"
    while [ -s "$io.wanted" ]; do
        trouble=corrupt complaint="it was damaged in $tries downloads: $(awk -F "$TAB" '{ print $5; exit }' "$io.wanted")"
        [ "$round" -le "$tries" ] || return
        [ "$round" -eq 1 ] || { log "A download was damaged. Fetching it again." && pause $((round - 1)); }
        into=$2 awk -F "$TAB" '{ print $5 "\t" ENVIRON["into"] "/" $6 }' "$io.wanted" >"$io.list"
        copy_all "$io.list" && find_damaged "$io.wanted" "$2" || return
        mv "$io.damaged" "$io.wanted"
        round=$((round + 1))
    done
}

# find_damaged PARCEL DIRECTORY lists the bad files in $io.damaged. Fails if one has changed in the store.
find_damaged() {
    local kind size etag part url name answer
    (cd "$2" && digests "$1") >"$io.digests" 2>/dev/null
    awk -F "$TAB" 'FILENAME == ARGV[1] { found[$0]; next } $1 != "d" && !(($3 "  ./" $6) in found)' \
        "$io.digests" "$1" >"$io.unproven"
    : >"$io.damaged"
    while IFS=$TAB read -r kind size etag part url name; do
        persist s5 head --raw "$url" || return
        read -r answer <"$io.out"
        case $answer in
        *"\"etag\":\"$etag\""*) ;;
        *) complaint="$url has changed since the task was submitted. Run it again." trouble=changed && return 1 ;;
        esac
        # The ETag of an object that the store encrypts may look like a digest without being one.
        case $part$answer in
        -* | *'"server_side_encryption":"'[Aa]*) [ "$(stat -c %s "$2/$name")" != "$size" ] || continue ;;
        esac
        printf '%s\t%s\t%s\t%s\t%s\t%s\n' "$kind" "$size" "$etag" "$part" "$url" "$name" >>"$io.damaged"
    done <"$io.unproven"
}

# Prints `ETAG  ./NAME` for the files of a parcel, as the store would compute it.
digests() {
    local etag part name
    awk -F "$TAB" '$4 == "0" { print "./" $6 }' "$1" | for_each_line md5sum
    awk -F "$TAB" '$4 + 0 > 0 { print $3 "\t" $4 "\t./" $6 }' "$1" | while IFS=$TAB read -r etag part name; do
        printf '%s-%s  %s\n' "$(multipart_digest "$name" "$part" "${etag#*-}")" "${etag#*-}" "$name"
    done
}

# multipart_digest FILE PART_MIB PARTS: the MD5 of the parts' MD5s, which are computed a few at a time.
multipart_digest() {
    local escaped
    # shellcheck disable=SC2016 # the inner shell expands these
    escaped=$(awk -v parts="$3" 'BEGIN { for (n = 0; n < parts; n++) print n }' |
        xargs -n 1 -P 3 /bin/sh -c \
            'echo "$3 $(dd if="$1" bs=65536 skip=$(($3 * $2 * 16)) count=$(($2 * 16)) | md5sum)"' sh "$1" "$2" |
        awk -v hex=123456789abcdef '{ digest[$1] = $2 } END {
            for (n = 0; n < NR; n++) for (at = 1; at < 32; at += 2)
                printf "\\%03o", 16 * index(hex, substr(digest[n], at, 1)) + index(hex, substr(digest[n], at + 1, 1))
        }')
    # shellcheck disable=SC2059 # octal escapes are how sh writes raw bytes
    printf "$escaped" | md5sum | head -c 32
}
