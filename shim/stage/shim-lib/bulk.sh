# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# The quick way to fetch a prefix of many files. It may fail: what it leaves is copied by name.

LARGE_FILES_FIRST=8

# copy_in_bulk PARCEL DIRECTORY LIST takes from LIST what it could copy. Among thousands of small files a large one
# arrives last, with nothing left to overlap its digest. So the first few have an s5cmd to themselves.
copy_in_bulk() {
    local wildcard_pid
    awk -F "$TAB" '$1 == "w" { print $5 "\t" $6 }' "$1" >"$io.hints"
    [ -s "$io.hints" ] || return 0
    awk -F "$TAB" -v most="$LARGE_FILES_FIRST" '$4 + 0 > 0 && ++count <= most' "$1" | list_copies "$2" >"$io.large"
    if [ -s "$io.large" ]; then
        (give_way; copy_by_wildcard "$2" "$3" "$io.large") <"$io.hints" &
        wildcard_pid=$!
        run_copies "$io.large"
        wait "$wildcard_pid"
        drop_copied "$3"
    else
        copy_by_wildcard "$2" "$3" /dev/null <"$io.hints"
    fi
}

# copy_by_wildcard DIRECTORY LIST EXCEPT reads `PREFIX NAME` lines. A wildcard saves a request for each file.
copy_by_wildcard() {
    local io="$io.wildcard" prefix name
    set -f
    while IFS=$TAB read -r prefix name; do
        # shellcheck disable=SC2046 # each exclusion is one word
        s5 cp --part-size "$part_size_mb" --exclude '*..*' $(exclusions "$prefix" "$3") "$prefix*" "$1/${name%.}"
        remove_strays "$prefix" "$1/${name%.}" "$2"
        drop_copied "$2"
    done
    set +f
}

# exclusions PREFIX LIST. s5cmd splits a pattern at its commas. One that matches too much only costs requests.
exclusions() {
    prefix=$1 awk -F "$TAB" 'index($1, ENVIRON["prefix"]) == 1 {
        pattern = substr($1, length(ENVIRON["prefix"]) + 1)
        gsub(/[, ]/, "?", pattern)
        print "--exclude=" pattern
    }' "$2"
}

# remove_strays PREFIX DIRECTORY LIST. A wildcard also brings whatever has appeared since the launcher checked the keys.
remove_strays() {
    prefix=$1 into=$2 awk -F "$TAB" '
        FILENAME == ARGV[1] { wanted["cp " $1 " " $2]; next }
        !($0 in wanted) {
            size = (length($0) - length("cp " ENVIRON["prefix"] " " ENVIRON["into"])) / 2
            if (size > 0 && index($0, "cp " ENVIRON["prefix"]) == 1) print ENVIRON["into"] substr($0, length($0) - size + 1)
        }' "$3" "$io.out" | for_each_line rm -f
}
