# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Finding the outputs, storing them, and listing them in a manifest.
#
# The `outputs` section has `KIND ROOT PATTERN STRIP BASE FILE_URL` lines, split by tabs.
#   KIND      literal, glob, or new: whatever the command made or changed
#   ROOT      the directory that PATTERN is relative to; `.` is the working directory
#   BASE      the prefix that receives each path, less STRIP at its start
#   FILE_URL  the address of PATTERN, if that is itself a file

# Prints `TYPE MODE SIZE MTIME PATH` for everything at or under the given paths.
describe() {
    find -L "$@" -exec stat -L -c "%A$TAB%a$TAB%s$TAB%Y$TAB%n" {} +
}

enter() {
    if [ "$1" = . ]; then cd "$work" || return; else cd "$1" || return; fi
}

# Fetched files are made old, so that a change shows even within the same second and at the same size.
remember_what_exists() {
    local kind root pattern number=0
    while IFS=$TAB read -r kind root pattern _; do
        number=$((number + 1))
        [ "$kind" = new ] || continue
        (
            enter "$root" || exit
            [ "$pattern" != . ] || [ -n "$(ls -A)" ] || exit 0
            is_fuse "$PWD" || find "$pattern" -type f -exec touch -t 200001020000 {} +
            describe "$pattern"
        ) >"$task/before.$number" 2>/dev/null
    done <"$task/outputs"
}

store_outputs() {
    local kind root pattern strip base file_url number=0 problem digester
    : >"$task/found" && : >"$task/problems"
    while IFS=$TAB read -r kind root pattern strip base file_url; do
        number=$((number + 1))
        # A failed task's files are evidence, and must not pass for results where results are expected.
        [ -z "$cause" ] || [ "$root" != . ] || strip=./ base=$workdir file_url=$workdir${pattern#./}
        (find_outputs) >>"$task/found" 2>>"$task/problems"
    done <"$task/outputs"
    if read -r problem <"$task/problems"; then
        fail output "$problem"
    fi
    disk_kb=$(du -skx "$task" 2>/dev/null | awk '{ print $1 }')
    [ -s "$task/found" ] || return 0

    (give_way; awk -F "$TAB" '$1 == "f" { print $6 }' "$task/found" | for_each_line md5sum) >"$task/digests" 2>/dev/null &
    digester=$!
    awk -F "$TAB" '$1 == "f" && $7 == "upload" { print $6 "\t" $4 }' "$task/found" >"$task/uploads"
    log "Storing the outputs."
    start_heartbeat beat_while_uploading
    copy_all "$task/uploads" || { unstored=$task/uploads && fail_transfer output "An output cannot be stored"; }
    wait "$digester" || fail output "An output cannot be read. Check its permissions."
    stop_heartbeat
    store_modes
    check_ownership
}

# Prints `KIND MODE SIZE URL NAME PATH HOW` for one line of `outputs`, and its problems on stderr.
find_outputs() {
    enter "$root" || return
    local how=upload
    if [ "$kind" = glob ] && [ ! -e "$pattern" ]; then
        # shellcheck disable=SC2086 # the glob is meant
        IFS='' && set -- $pattern
    else
        set -- "$pattern"
    fi
    if [ ! -e "$1" ] && [ ! -L "$1" ]; then
        [ "$kind" != literal ] || report_missing >&2
        return 0
    fi
    if is_fuse "$PWD"; then
        [ "$kind$root" != new. ] || unlink_inputs
        [ "$root$base" != ".$workdir" ] && [ "$root" = . ] || how=stored
    fi
    drop_unstorable "$@"
    check_links '' "$@"
    [ "$how" = upload ] || replace_links "$@"
    : >>"$task/before.$number"
    describe "$@" | root=$root pattern=$pattern strip=$strip base=$base file_url=$file_url awk -F "$TAB" -v how="$how" '
        BEGIN { OFS = FS }
        FILENAME == ARGV[1] { before[$0]; if (/^d/) old_directory[$5]; next }
        $0 in before || $5 in old_directory || $5 == "." { next }
        ENVIRON["root"] == "." && $5 ~ /^\.\/(\.exitcode$|\.command\.(begin|out|err|log)$|\.shim($|\/))/ { next }
        $5 ~ /[^ -~]/ && $5 !~ /^([ -~]|([\302-\337]|[\340-\357][\200-\277]|[\360-\364][\200-\277][\200-\277])[\200-\277])*$/ {
            print "Output " substr($5, 3) " has a name that is not UTF-8. Rename it." >"/dev/stderr"; next
        }
        !/^[-d]/ { print "Output " substr($5, 3) " is not a file or a directory." >"/dev/stderr"; next }
        {
            rest = substr($5, length(ENVIRON["strip"]) + 1)
            url = ENVIRON["base"] rest (/^d/ && rest != "" ? "/" : "")
            if (/^-/ && $5 == ENVIRON["pattern"]) url = ENVIRON["file_url"]
            name = (ENVIRON["root"] == "." ? "" : ENVIRON["root"] "/") substr($5, 3)
            print (/^d/ ? "d" : "f"), $2, (/^d/ ? 0 : $3), url, name, ENVIRON["PWD"] substr($5, 2), how
        }' "$task/before.$number" -
}

report_missing() {
    printf 'Exited 0 but did not write %s. The directory holds: %s.\n' "${pattern#./}" "$(
        # shellcheck disable=SC2012 # only for people to read
        ls -Ap | awk 'NR <= 12 { printf "%s%s", (NR > 1 ? ", " : ""), $0 } END { if (!NR) printf "nothing" }'
    )"
}

# Names that a line file or some store cannot hold are reported, and removed so that the rest can be stored.
drop_unstorable() {
    # shellcheck disable=SC2016 # the inner shell expands these
    find "$@" \( -name '*[[:cntrl:]]*' -o -name '*\\*' \) -prune -exec /bin/sh -c '
        printf "Output %s has a control character or a backslash in its name. Rename it." "${1#./}" | tr "\n\t\r" "???"
        echo; rm -rf "$1"' sh {} \; >&2
}

# check_links CHAIN PATH...
# A link is followed if it leads to the task's own files. Any other is reported and removed.
# CHAIN holds the links that led here, so a link that comes up in it again is a loop.
check_links() {
    local chain="$1" link target fault
    shift
    find "$@" -type l | while IFS= read -r link; do
        target=$(readlink -f "$link") fault=''
        if [ ! -e "$link" ]; then
            fault="leads nowhere"
        elif ! belongs_to_task "$target"; then
            fault="leads out of the working directory"
        elif [ -d "$target" ]; then
            case $chain in
            *"$NEWLINE$link$NEWLINE"*) fault="is part of a loop" ;;
            *) drop_unstorable "$target" && check_links "$chain$NEWLINE$link$NEWLINE" "$target" ;;
            esac
        fi
        [ -n "$fault" ] || continue
        link=${link#"$PWD"/}
        echo "Output ${link#./} is a link that $fault. Remove it, or copy what it stands for." >&2
        rm "$link" || exit
    done
}

belongs_to_task() {
    local path
    case $1/ in "$(readlink -f "$task")"/work/* | "$(readlink -f "$task")"/fetched/*) return 0 ;; esac
    while IFS=$TAB read -r _ path; do
        case $1/ in "$path"/*) return 0 ;; esac
    done <"$job/mounts"
    return 1
}

# On a mount a link would be stored as a link, so it gives way to what it leads to.
replace_links() {
    local link
    find "$@" -type l | while IFS= read -r link; do
        cp -RL "$link" "$link.$execution" && rm "$link" && mv "$link.$execution" "$link"
    done
}

# Objects have no mode, and an empty directory has no object. A later task that takes these as inputs
# finds them in a small manifest beside them.
store_modes() {
    write_manifest | awk -F "$TAB" '
        NR == 1 { header = $0; next }
        { parent = $5; sub(/[^\/]+\/?$/, "", parent); filled[parent] }
        $1 == "d" { directory[$5] = $0 }
        $1 == "f" && $2 ~ /[1357]..$/ { lines = lines $0 "\n" }
        END {
            for (url in directory) if (!(url in filled)) lines = lines directory[url] "\n"
            if (lines) printf "%s\n%s", header, lines
        }' >"$task/modes"
    [ -s "$task/modes" ] || return 0
    workdir=$workdir execution=$execution awk -F "$TAB" '
        FILENAME == ARGV[1] { base[$5]; next }
        FNR > 1 {
            home = $5; sub(/[^\/]*$/, "", home)
            for (known in base) if (index($5, known) == 1) home = known
            if (index($5, ENVIRON["workdir"]) == 1) home = ENVIRON["workdir"]
            if (!seen[home]++) print FILENAME "\t" home ".shim/modes/" ENVIRON["execution"]
        }' "$task/outputs" "$task/modes" >"$io.list"
    copy_all "$io.list" || fail_transfer output "The outputs' modes cannot be stored"
}

# Lists what is stored. Before the uploads end, that is what may be.
write_manifest() {
    echo "shim-manifest 1"
    [ -s "$task/found" ] || return 0
    : >>"$task/digests"
    awk -F "$TAB" '
        FILENAME == ARGV[1] { digest[substr($0, 35)] = substr($0, 1, 32); next }
        FILENAME == ARGV[2] { unstored[$2]; next }
        !($4 in unstored) && !seen[$4]++ { print $1 FS $2 FS $3 FS ($6 in digest ? digest[$6] : "-") FS $4 FS $5 }
        ' "$task/digests" "${unstored:-/dev/null}" "$task/found"
}
