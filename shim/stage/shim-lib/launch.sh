# shellcheck shell=dash source=/dev/null
# Becomes the user's command. It sets no variable of its own, since the command would inherit it.
#
#   launch.sh IMAGE_ENVIRONMENT TASK_DIRECTORY START_DIRECTORY

unset LC_ALL
. "$1"
export HOME="$2/home" TMPDIR="$2/tmp" TMP="$2/tmp" TEMP="$2/tmp"
cd "$3" || exit
. "$2/exported"
. "$2/secrets"
. "$2/command"
