# shellcheck shell=dash source=/dev/null
# Becomes the user's command. It sets no variable of its own, since the command would inherit it.
#
#   launch.sh INDEX TASK_DIRECTORY SECRETS START_DIRECTORY

# run_script TEXT HAS_PIPE: any command that fails ends it, even in the midst of a pipe.
run_script() {
    ! command -v bash >/dev/null || exec bash -e -o pipefail -c "$1" script
    ! /bin/sh -o pipefail -c : 2>/dev/null || exec /bin/sh -e -o pipefail -c "$1" script
    [ -z "$2" ] || echo "shim: warning: this image has no shell with pipefail, so a failure before the last \
command of a pipe goes unnoticed. Add bash to the image, or write to a file in the place of the pipe." >&2
    exec /bin/sh -e -c "$1" script
}

unset LC_ALL
. "${2%/*/*}/shim-environment"
export HOME="$2/home" TMPDIR="$2/tmp" TMP="$2/tmp" TEMP="$2/tmp"
. "$2/keys"
. "$3"
cd "$4" || exit
: >"$2/launched"
. "$2/command"
