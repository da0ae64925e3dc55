# shellcheck shell=dash
# Starting s5cmd costs more than all else in a short task. So one, the courier, stays to carry the job's markers.
# It reads commands from fd 5, and answers each with a line on fd 6.

call_courier() {
    rm -f "$job/requests" "$job/replies" && mkfifo "$job/requests" "$job/replies" || cannot_write "$job"
    (exec <"$job/requests" >"$job/replies" 5>&- 6<&- 8<&- 9>&- && become_s5cmd run) &
    courier_pid=$!
    exec 5>"$job/requests" 6<"$job/replies"
    background watchdog "$courier_pid" "$job/patience"
}

# After any trouble, since its next answer might belong to an earlier command.
dismiss_courier() {
    [ -z "$courier_pid" ] || kill -KILL "$courier_pid" 2>/dev/null
    courier_pid=''
}

# in_turn STEP... runs each step's commands, once those before have all copied, or found nothing to list.
in_turn() {
    local step
    [ -n "$courier_pid" ] || call_courier
    save "$job/patience" "$stall_seconds$NEWLINE"
    reply=''
    for step; do
        printf '%s\n' "$step" 2>/dev/null >&5 && each "$step" hear_answer || reply=$reply$NEWLINE
        [ -z "$reply" ] || break
    done
    save "$job/patience" ''
    [ -z "$reply" ] || { dismiss_courier && false; }
}

hear_answer() {
    local answer
    IFS= read -r answer <&6 || return $?
    case $answer in
    "cp "* | 'ERROR "ls '*'": no object found') ;;
    *"fetching region failed"*) hear_answer ;; # it goes on with the default one
    *) reply=$reply$answer$NEWLINE ;;
    esac
}
