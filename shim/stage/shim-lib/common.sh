# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Exit codes, the log, the clock and the plan.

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
NOT_THE_COMMAND=125

TAB='	'
NEWLINE='
'

# End the job without touching the store. HTCondor carries stderr back to the submit host.
give_up() {
    printf 'shim: %s\n' "$2" >&2
    exit "$1"
}

# fail CAUSE REASON. The first failure stands, so that a follow-on error never hides it.
fail() {
    log "$2"
    [ -n "$cause" ] || cause=$1 reason=$2
    return 1
}

log() {
    read_clock
    printf '[%4ds] %s\n' $(((now_ms - begun_ms) / 1000)) "$1" >>"$task/log"
}

require() {
    local utility missing=''
    for utility; do
        command -v "$utility" >/dev/null || missing="$missing $utility"
    done
    [ -z "$missing" ] || give_up "$EXIT_IMAGE" "The image lacks:$missing. Add them to it, or add BusyBox."
}

# Uptime, unlike the date, cannot jump.
read_clock() {
    local uptime
    read -r uptime _ </proc/uptime
    now_ms=$((${uptime%.*} * 1000 + (1${uptime#*.} - 100) * 10))
}

# Also records how long the phase before it took.
enter_phase() {
    read_clock
    case $phase in
    fetch) fetch_ms=$((now_ms - phase_began_ms)) ;;
    run) run_ms=$((now_ms - phase_began_ms)) ;;
    upload) upload_ms=$((now_ms - phase_began_ms)) ;;
    esac
    phase=$1 phase_began_ms=$now_ms
}

# extract OWNER DIRECTORY PLAN...
# Each line of a plan is `OWNER SECTION TEXT`. This writes each of OWNER's sections to a file of
# that name, and with them the parcels that its places name, which come later in the plan.
extract() {
    local owner="$1" directory="$2"
    shift 2
    into=$directory awk -v owner="$owner" '
        BEGIN {
            count = split("places outputs inputs secrets mounts", optional)
            while (count) printf "" >(ENVIRON["into"] "/" optional[count--])
        }
        $1 == owner && $2 == "places" { needed[$3] }
        $1 == owner || ($1 == "parcel" && $2 in needed) {
            print substr($0, length($1 $2) + 3) >(ENVIRON["into"] "/" $2)
        }' "$@" || give_up "$EXIT_CRASHED" "Cannot read the plan."
}

load_settings() {
    # shellcheck source=/dev/null
    . "$job/settings"
}

# The transfer of a large file has one thread and sets the pace, so this subshell takes the time that it leaves.
give_way() {
    local pid
    read -r pid _ </proc/self/stat
    renice -n 10 -p "$pid" >/dev/null 2>&1
}

# Runs a command on each line of stdin, many at a time.
for_each_line() {
    tr '\n' '\0' | xargs -0 -r "$@"
}

remove() {
    rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@" && rm -rf "$@"; }
}
