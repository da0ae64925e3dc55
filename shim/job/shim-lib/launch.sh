# shellcheck shell=dash source=/dev/null
# Becomes the user's command. It sets no variable of its own, since the command would inherit it.
#
#   launch.sh INDEX TASK_DIRECTORY SECRETS START_DIRECTORY

unset LC_ALL
. "${2%/*/*}/shim-environment"
export HOME="$2/home" TMPDIR="$2/tmp" TMP="$2/tmp" TEMP="$2/tmp"
. "$2/keys"
. "$3"
cd "$4" || exit
: >"$2/launched"
. "$2/command"
