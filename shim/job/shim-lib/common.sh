# shellcheck shell=dash
# Exit codes, the log, the clock, and lists: lines of tab-separated fields, held in variables.

# exits.py names the same codes for the launcher.
EXIT_RERUN=80
EXIT_INTERRUPTED=81
EXIT_STORE_BEFORE=82
EXIT_STORE_AFTER=83
EXIT_EXPIRED=84
EXIT_DENIED=85
EXIT_CERTIFICATE=86
EXIT_IMAGE=87
EXIT_MOUNT=88
EXIT_CRASHED=89
EXIT_DISK=90
EXIT_CHECKPOINTED=91
EXIT_MORE_MEMORY=92
EXIT_MORE_DISK=93

TAB='	'
NEWLINE='
'
set -f # a name in a list is never a glob

# give_up CODE WORDS ends the job without touching the store. HTCondor carries stderr back to the submit host.
give_up() {
    printf 'shim: %s\n' "$2" >&2
    exit "$1"
}

crash() {
    has_room || cannot_write "$job"
    give_up "$EXIT_CRASHED" "The bootstrap could not $1."
}

cannot_write() {
    give_up "$EXIT_DISK" "The worker's disk is full: cannot write $1. Ask for more with --disk."
}

has_room() {
    echo 2>/dev/null >"$job/room" && : >"$job/room"
}

# leave_if_crowded KB: the disk is full. That is not the task's fault if it was granted what it holds, and so much more.
leave_if_crowded() {
    local held_kb
    held_kb=$(du -skx "${job%/*}" 2>/dev/null)
    held_kb=$((${held_kb%%"$TAB"*} + $1))
    [ $((held_kb * 10)) -ge $((slot_disk_kb * 9)) ] || give_up "$EXIT_DISK" "The disk of $host is full, though the job \
needs only $((held_kb / 1024)) of the $((slot_disk_kb / 1024)) MB that it was granted. Tell the pool's staff."
}

# save FILE TEXT [FILE TEXT]... The shell's printf reports a failed write, and BusyBox's awk does not.
save() {
    while [ $# -gt 0 ]; do
        printf %s "$2" >"$1" || cannot_write "$1"
        shift 2
    done
}

# fail CAUSE REASON. The first failure stands, so that a follow-on error never hides it.
fail() {
    log "$2"
    [ -n "$cause" ] || cause=$1 reason=$2
    return 1
}

log() {
    read_clock
    printf '[%4ds] %s\n' $(((now_ms - begun_ms) / 1000)) "$1" 2>/dev/null >>"$task/log" || :
}

# For the user, among the command's own errors.
warn() {
    log "Warning: $1"
    printf 'shim: warning: %s\n' "$1" 2>/dev/null >>"$task/err" || :
}

# Sets $now_ms, which spares a subshell. Uptime, unlike the date, cannot jump.
read_clock() {
    local uptime
    IFS=' ' read -r uptime _ </proc/uptime
    now_ms=$((${uptime%.*} * 1000 + (1${uptime#*.} - 100) * 10))
}

# nap SECONDS. An old BusyBox sleeps for whole seconds only.
nap() {
    sleep "$1" || sleep $((${1%.*} + 1))
} >/dev/null 2>&1

# background COMMAND... It must not keep the task's FIFOs open.
background() {
    (exec 3>&- 5>&- 6<&- 7<&- 9>&- && "$@") &
}

# The transfer of a large file has one thread and sets the pace, so this subshell takes the time that it leaves.
give_way() {
    local pid
    IFS=' ' read -r pid _ </proc/self/stat
    renice -n 10 -p "$pid" >/dev/null 2>&1 || :
}

remove() {
    rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@" && rm -rf "$@"; }
}

# each LIST FUNCTION [ARGUMENT]... calls it with the fields of each line added, until it fails.
# shellcheck disable=SC2086 # the splitting is meant
each() {
    local lines="$1" line IFS="$NEWLINE"
    shift
    for line in $lines; do
        IFS=$TAB
        "$@" $line || return $?
    done
}

# in_batches LIST COMMAND... runs it on many lines at a time, until it fails.
# shellcheck disable=SC2086 # the splitting is meant
in_batches() {
    local lines="$1" line batch='' size=0 IFS="$NEWLINE"
    shift
    for line in $lines; do
        batch=$batch$line$NEWLINE size=$((size + 1))
        [ "$size" -lt 200 ] || { "$@" $batch && batch='' size=0; } || return $?
    done
    [ -z "$batch" ] || "$@" $batch
}

# shellcheck disable=SC2086 # the splitting is meant
count() {
    local IFS="$NEWLINE"
    set -- $1
    echo $#
}

# sift PROGRAM LIST... runs awk, in which `list` counts the lists from 0. PROGRAM is its text, or a file in awk/.
# It fails unless every list arrived whole.
sift() {
    local program="$1"
    shift
    case $program in *.awk) recall "$program" ;; esac
    printf '%s\n\f\n' "$@" | awk -v lists=$# 'BEGIN { FS = OFS = "\t"; list = 0 }
        $0 == "\f" { list++; next }
        $0 == "" { next }
        END { if (list != lists) exit 1 }
        '"$program"
}
