# shellcheck shell=dash
# For `shim shell`: a task's surroundings, in the foreground. Nothing is stored.

# visit_task HISTORY [COMMAND...]
visit_task() {
    local program
    # shellcheck disable=SC2317,SC2329 # fetch_inputs calls it
    start_heartbeat() { :; }
    prepare_job 0
    prepare_task 0
    fetch_inputs
    [ -n "$cause" ] || [ -z "$checkpoint" ] || restore_checkpoint
    [ -z "$cause" ] && prepare_command || give_up "$NOT_THE_COMMAND" "$reason"
    recall launch.sh
    save "$task/launch" "$program" "$task/history" "$1$NEWLINE" "$task/rc" "PS1='task \$ ' shim_start=\$PWD; unset PROMPT_COMMAND
        r() { '$shell' '$task/launch' 0 '$task' '$shipped/$secrets' \"\$shim_start\"; }$NEWLINE"
    shift
    if [ $# -eq 0 ]; then
        export ENV="$task/rc" HISTFILE="$task/history"
        if command -v bash >/dev/null; then set -- bash --rcfile "$ENV" -i; else set -- "$shell" -i; fi
    fi
    exec "$shell" "$task/launch" 0 "$task" "$shipped/$secrets" "${cwd:-$work}" "$@" 8<&-
}
