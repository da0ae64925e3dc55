# shellcheck shell=dash source=/dev/null
# Becomes the user's command, or the one that is given. It sets no variable of its own, which that would inherit.
#
#   launch.sh INDEX TASK_DIRECTORY SECRETS START_DIRECTORY [COMMAND...]

# shellcheck disable=SC3013 # every shell has -ef
has_own_shell() {
    [ -x /bin/sh ] && ! [ /bin/sh -ef "${_CONDOR_SCRATCH_DIR-}/busybox" ]
}

# become COMMAND... The BusyBox that was sent along would take its own utility for the image's of the same name.
become() {
    local shim_program="$1"
    shift
    has_own_shell || shim_program=$(which "$shim_program" || printf %s "$shim_program")
    exec "$shim_program" "$@"
}

# run_script TEXT HAS_PIPE [ENTRYPOINT...]: any command that fails ends it, even in the midst of a pipe.
run_script() {
    local shim_text="$1" shim_has_pipe="$2" shim_shell=/bin/sh
    shift 2
    [ -x "$shim_shell" ] || shim_shell='sh'
    ! command -v bash >/dev/null || become "$@" bash -e -o pipefail -c "$shim_text" script
    ! "$shim_shell" -o pipefail -c : 2>/dev/null || become "$@" "$shim_shell" -e -o pipefail -c "$shim_text" script
    [ -z "$shim_has_pipe" ] || echo "shim: warning: this image has no shell with pipefail, so a failure before the last \
command of a pipe goes unnoticed. Add bash to the image, or write to a file in the place of the pipe." >&2
    become "$@" "$shim_shell" -e -c "$shim_text" script
}

unset LC_ALL
. "${2%/*/*}/shim-environment"
export HOME="$2/home" TMPDIR="$2/tmp" TMP="$2/tmp" TEMP="$2/tmp"
. "$2/keys"
. "$3"
. "$2/variables"
has_own_shell || export PATH="$PATH:${3%/*}/shim-tools/bin"
cd "$4" || exit
: >"$2/launched"
[ $# -eq 4 ] || { shift 4 && become "$@"; }
. "$2/command"
