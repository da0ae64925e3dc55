# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Checking fetched files against the ETags in their parcel.

# find_damaged PARCEL DIRECTORY lists the bad files in $io.damaged. Fails if one has changed in the store.
find_damaged() {
    local kind size etag part url name answer
    (cd "$2" && digests "$1") >"$io.digests" 2>/dev/null
    rm -rf "$io.memo"
    awk -F "$TAB" 'FILENAME == ARGV[1] { found[$0]; next } !/^[dw]/ && !(($3 "  ./" $6) in found)' \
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
    awk -F "$TAB" '$4 == "0" { print "./" $6 }' "$1" | for_each_line md5sum
    multipart_digests "$1"
}

# Large files are digested as they arrive, while others are still on their way.
start_digesting() {
    digester=''
    awk -F "$TAB" '$4 + 0 > 0 { exit 1 }' "$1" && return
    rm -rf "$io.memo"
    into=$2 awk -F "$TAB" '$4 + 0 > 0 { print ENVIRON["into"] "/" $6 }' "$1" | for_each_line rm -f
    : >"$io.downloading"
    (give_way; cd "$2" && multipart_digests "$1") >/dev/null 2>&1 &
    digester=$!
}

finish_digesting() {
    [ -z "$digester" ] || { rm "$io.downloading" && wait "$digester"; }
}

multipart_digests() {
    local number etag part name memo
    awk -F "$TAB" '$4 + 0 > 0 { print NR "\t" $3 "\t" $4 "\t./" $6 }' "$1" | while IFS=$TAB read -r number etag part name; do
        # s5cmd renames a file into place once it is whole, so a second download of it has another inode.
        while [ ! -e "$name" ] && [ -e "$io.downloading" ]; do sleep 0.1; done
        memo=$io.memo/$number.$(stat -c %i "$name") || continue
        [ -s "$memo" ] || { mkdir -p "$io.memo" && multipart_digest "$name" "$part" "${etag#*-}" >"$memo"; }
        printf '%s-%s  %s\n' "$(cat "$memo")" "${etag#*-}" "$name"
    done
}

# multipart_digest FILE PART_MIB PARTS: the MD5 of the parts' MD5s.
multipart_digest() {
    local escaped
    escaped=$({ digest_every_other_part 0 "$@" & digest_every_other_part 1 "$@" && wait; } |
        awk -v hex=123456789abcdef '{ digest[$1] = $2 } END {
            for (n = 0; n < NR; n++) for (at = 1; at < 32; at += 2)
                printf "\\%03o", 16 * index(hex, substr(digest[n], at, 1)) + index(hex, substr(digest[n], at + 1, 1))
        }')
    # shellcheck disable=SC2059 # octal escapes are how sh writes raw bytes
    printf "$escaped" | md5sum | head -c 32
}

# digest_every_other_part FIRST FILE PART_MIB PARTS prints `NUMBER MD5`.
# md5sum cannot read a range. Each part goes through one reused file, which costs far less than a pipe.
digest_every_other_part() {
    local number="$1" piece="$io.piece$1"
    while [ "$number" -lt "$4" ]; do
        [ "$number" -lt $(($4 - 1)) ] || rm -f "$piece" # the last part may be shorter
        dd if="$2" of="$piece" bs=1048576 skip=$((number * $3)) count="$3" conv=notrunc &&
            echo "$number $(md5sum <"$piece")"
        number=$((number + 2))
    done
    rm -f "$piece"
}
