# shellcheck shell=dash disable=SC2016 # single quotes hold awk
# Saving and restoring the directory that outlives an execution. See docs/formats.md.
#
# A generation has `KIND MODE SIZE MD5 URL NAME MODIFIED` lines. KIND is f, d, or l for a link to URL.
# Each save is a process of its own, so what the next one needs is kept in files, in $saves:
#   latest   the last generation's lines, each followed by the inode and the change time that its file had
#   needed   the addresses of that generation and of its files
#   known    every address under $checkpoints that this execution has seen or written
#   number   of the last generation that was begun

GENERATION='shim-checkpoint 1'
SAVE_AND_RESTART=85
MOST_FRUITLESS_STARTS=100

restore_checkpoint() {
    local known generations number
    mkdir "$saves" || cannot_write "$saves"
    list_all "$checkpoints*" || fail_transfer input "The checkpoint cannot be listed" || return $?
    known=$(sift '/^s3:/ { print $1 }' "$reply") && generations=$(sift generations.awk "$reply") ||
        crash "list the checkpoint"
    # One number is left out, for an execution that was superseded in the midst of a save.
    number=${generations%%"$TAB"*}
    save "$saves/known" "$known$NEWLINE" "$saves/number" $((${number:-0} + 1)) "$saves/latest" '' "$saves/needed" ''
    each "$generations" is_unusable || [ -z "$cause" ] || return $?
    mkdir -p "$work/$checkpoint" && (cd -P "$work/$checkpoint" && pwd >"$saves/directory") || cannot_write "$saves"
}

# is_unusable NUMBER MD5 SIZE URL restores that generation, if it is whole.
is_unusable() {
    remove "$work/$checkpoint" && mkdir -p "$work/$checkpoint" || cannot_write "$work/$checkpoint"
    if restore_generation "$@"; then
        log "Restored generation $1 of the checkpoint."
        return 1
    fi
    case $trouble in
    absent | changed | corrupt) ;;
    *) fail_transfer input "The checkpoint cannot be restored" || return $? ;;
    esac
    log "Generation $1 of the checkpoint is not whole, and is passed over: $complaint"
    remove "$work/$checkpoint" || crash "remove a torn checkpoint"
}

restore_generation() {
    local lines files listing
    download "f$TAB$3$TAB$2${TAB}m$TAB$4${TAB}generation" "$saves" || return $?
    lines=$(cat "$saves/generation") || crash "read the checkpoint"
    case $lines in "$GENERATION$NEWLINE"*) ;; *) trouble=refused complaint="$4 has a newer format." && return 1 ;; esac
    lines=$(sift 'NR > 1' "$lines") && files=$(sift '/^f/ { print $1, $3, $4, "m", $5, $6 }' "$lines") ||
        crash "read the checkpoint"
    download "$files" "$work/$checkpoint" || return $?
    (cd "$work/$checkpoint" && each "$lines" make_entry && each "$lines" stamp_entry) && listing=$(list_checkpoint) &&
        lines=$(sift 'list == 0 { now[$6] = $7 OFS $8; next } { print $0, now[$6] }' "$listing" "$lines") ||
        crash "restore the checkpoint"
    remember_generation "$lines" "$4"
}

# make_entry KIND MODE SIZE MD5 URL NAME
make_entry() {
    case $1 in d) mkdir -p "./$6" ;; l) ln -s -- "$5" "./$6" ;; esac
}

# Programs often resume from their newest file. An old BusyBox cannot set such a time.
stamp_entry() {
    [ "$1" != l ] || return 0
    touch -d "@$7" "./$6" 2>/dev/null
    chmod "$2" "./$6"
}

# Prints `KIND MODE SIZE - MODIFIED NAME INODE CHANGED` lines. A name that no line can hold makes it fail.
list_checkpoint() (
    cd "$work/$checkpoint" && names=$(find . -print0 | tr '\0\001-\037\177' '\n\134') &&
        listing=$(in_batches "$names" stat -c "%A$TAB%a$TAB%s$TAB-$TAB%Y$TAB%n$TAB%i$TAB%z") &&
        sift 'sub(/^\.\//, "", $6) && /^[-dl]/ { $1 = /^-/ ? "f" : substr($1, 1, 1); print }' "$listing"
)

# remember_generation LINES URL
remember_generation() {
    local files
    files=$(sift '/^f/ { print $5 }' "$1") || crash "list the checkpoint"
    save "$saves/latest" "$1" "$saves/needed" "$2$NEWLINE$files"
}

# The scheduler cannot tell which starts made progress. Each leaves a mark, and the next save removes the marks.
count_start() {
    local starts
    starts=$(awk -v mark="/start.$token-" 'index($0, mark) { count++ } END { print count + 0 }' "$saves/known") ||
        crash "count the earlier starts"
    [ "$starts" -lt "$MOST_FRUITLESS_STARTS" ] ||
        fail lost "Started $starts times without saving a checkpoint. Lower --checkpoint-every." || return $?
    note_address "${checkpoints}start.$execution"
    copy_all "$task/begin$TAB${checkpoints}start.$execution" || fail_transfer output "The checkpoint cannot be stored"
}

note_address() {
    printf '%s\n' "$1" >>"$saves/known" || cannot_write "$saves/known"
}

# Runs beside the command. A save that fails is tried again soon, and its first failure is shown.
save_on_timer() {
    local seconds="$checkpoint_every" problem shown=''
    trap exit USR1
    while doze "$seconds" && [ ! -e "$saves/stopping" ]; do
        seconds=$checkpoint_every
        problem=$(save_checkpoint paused 2>&1) && continue
        signal_unless_stopping CONT
        seconds=$((seconds < 30 ? seconds : 30))
        [ ! -e "$saves/stopping" ] || return 0
        [ "$problem" = "$shown" ] || warn "the checkpoint was not saved: ${problem#shim: }"
        shown=$problem
    done
}

stop_saver() {
    [ -n "$saver_pid" ] || return 0
    true 2>/dev/null >"$saves/stopping"
    dismiss "$saver_pid"
    saver_pid=''
}

signal_unless_stopping() {
    [ -e "$saves/guarded" ] || signal_command "$1" || :
}

# guard_checkpoint SECONDS comes before a signal that may end the command, which must not tear a file.
guard_checkpoint() {
    [ -f "$saves/directory" ] || return 0
    { true >"$saves/stopping" && true >"$saves/guarded"; } 2>/dev/null
    if pause_between_writes "$1" >/dev/null; then true 2>/dev/null >"$saves/whole"; else rm -f "$saves/whole"; fi
}

# pause_between_writes SECONDS stops the command at a moment when it has no file of the checkpoint open for writing.
pause_between_writes() {
    local deadline_ms directory open
    IFS= read -r directory <"$saves/directory" || return $?
    read_clock
    deadline_ms=$((now_ms + $1 * 1000))
    while :; do
        if open=$(pause_command); then
            case $NEWLINE$open in *"$NEWLINE$directory/"*) open=${open#*"$directory/"} ;; *) return 0 ;; esac
        else
            open='a file that cannot be seen'
        fi
        signal_command CONT
        read_clock
        [ "$now_ms" -lt "$deadline_ms" ] || break
        nap 0.2
    done
    echo "the command keeps ${open%%"$NEWLINE"*} open for writing. Close that file, or keep it in another directory."
    return 1
}

# Prints the files that its processes have open for writing. The link of such a descriptor is itself writable.
pause_command() {
    local processes paused=none
    while :; do
        processes=$(list_tagged) && processes=$(sift '{ print $1 }' "$processes") || return $?
        [ "$processes" != "$paused" ] || break
        each "$processes" signal_process STOP
        paused=$processes
    done
    each "$processes" list_written
}

list_written() {
    find "/proc/$1/fd" -type l -perm -200 -exec readlink {} \; 2>/dev/null
}

# save_checkpoint paused|ended ends its subshell. If it fails, it prints why.
save_checkpoint() {
    local latest draft lines
    [ -d "$work/$checkpoint" ] || exit 0
    latest=$(cat "$saves/latest") && rm -rf "$saves/copies" && mkdir "$saves/copies" || cannot_write "$saves"
    [ "$1" = ended ] || pause_between_writes 10 || exit
    draft=$(list_checkpoint) && draft=$(sift changes.awk "$latest" "$draft") && draft=$(each "$draft" take_entry "$1") || exit
    if [ "$1" = paused ]; then
        await_tick "$draft"
        [ ! -e "$saves/guarded" ] || exit # it was let go on in the midst of the copies
        signal_unless_stopping CONT
    fi
    lines=$(cd "$saves/copies" && find . -type f -exec md5sum {} + && find . -type l -exec md5sum {} +) &&
        lines=$(sift generation.awk "${checkpoints}files/$execution/" "$lines" "$latest" "$draft") || exit
    if [ -n "$lines" ] && [ "$(contents_of "$lines")" != "$(contents_of "$latest")" ]; then
        commit_generation "$lines" "$latest" || { printf '%s\n' "$complaint" && exit 1; }
    else
        save "$saves/latest" "$lines"
    fi
    rm -rf "$saves/copies"
    exit 0
}

contents_of() {
    sift '{ print $1, $2, $5, $6 }' "$1"
}

# take_entry paused|ended KIND MODE SIZE MD5 URL NAME MODIFIED INODE CHANGED prints that line, and keeps a changed file.
take_entry() {
    local path="$work/$checkpoint/$7" url="$6"
    case $1$2$5 in
    pausedf-) cp "$path" "$saves/copies/$9" ;;
    endedf-) ln -sf "$path" "$saves/copies/$9" ;;
    *l-) url=$(readlink "$path") && case $url in *"$TAB"* | *"$NEWLINE"*) false ;; esac ;;
    esac || return $?
    printf '%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$2" "$3" "$4" "$5" "$url" "$7" "$8" "$9" "${10}"
}

# commit_generation LINES LATEST. The list of its files goes last, under its own digest.
commit_generation() {
    local copies listed digest number url before
    copies=$(sift 'list == 0 { from = $0; next } list == 1 { had[$5] = 1; next } /^f/ && !had[$5]++ { print from $8, $5 }' \
        "$saves/copies/" "$2" "$1") && listed=$(sift '{ print $1, $2, $3, $4, $5, $6, $7 }' "$1") &&
        number=$(cat "$saves/number") && before=$(cat "$saves/needed") || crash "list the checkpoint"
    save "$saves/number" $((number + 1)) "$saves/generation" "$GENERATION$NEWLINE$listed$NEWLINE"
    digest=$(md5sum <"$saves/generation") && listed=$(sift '{ print $2 }' "$copies") || crash "digest the checkpoint"
    url=${checkpoints}generation.$((number + 1)).${digest%% *}
    note_address "$url$NEWLINE$listed"
    still_owns && copy_all "$copies" && still_owns && copy_all "$saves/generation$TAB$url" || return $?
    remember_generation "$1" "$url"
    save "$saves/progressed" ''
    log "Saved generation $((number + 1)) of the checkpoint."
    prune_checkpoint "$before$NEWLINE$(cat "$saves/needed")"
}

still_owns() {
    read_owner
    complaint="another execution has taken over."
    [ "$owner" = "$execution" ]
}

# prune_checkpoint KEPT. What it fails to delete, a later save does, or `shim clean`.
prune_checkpoint() {
    local doomed
    doomed=$(cat "$saves/known") && doomed=$(sift 'list == 0 { kept[$0] = 1; next } !kept[$0]++' "$1" "$doomed") || return 0
    [ -z "$doomed" ] || ! ask_each "rm --raw" "$doomed" || save "$saves/known" "$1$NEWLINE"
}

# Succeeds if the command has asked to be started again, and that would take it further.
save_after_command() {
    local problem
    [ "$exit_code" != "$SAVE_AND_RESTART" ] || [ "$cause" = memory ] || save "$saves/whole" ''
    [ -e "$saves/whole" ] && [ -n "$cause" ] && [ "$cause" != disk ] || return $?
    problem=$(save_checkpoint ended 2>&1)
    case $? in
    0) ;;
    1) cause='' && { fail output "The checkpoint cannot be saved: $problem" || return $?; } ;;
    *) give_up "$EXIT_STORE_AFTER" "${problem#shim: }" ;;
    esac
    [ "$cause" != timeout ] || reason="$reason \`shim retry\` goes on from its checkpoint."
    [ "$cause" = command ] && [ "$exit_code" = "$SAVE_AND_RESTART" ] || return 1
    [ -e "$saves/progressed" ] || { warn "it exited $exit_code without changing $checkpoint, so it is not started again." && false; }
}

# save_on_eviction STATUS, that of the command.
save_on_eviction() {
    local problem tries=1
    [ "$1" = "$SAVE_AND_RESTART" ] || [ -e "$saves/whole" ] || return 0
    problem=$(save_checkpoint ended 2>&1) || log "The checkpoint was not saved: $problem"
}
