# shellcheck shell=dash disable=SC2016 # single quotes hold awk
# What the command uses, and whether it has outgrown a request that the launcher chose.
#
# Samples see what several processes hold together, and what one that is killed had used. Only the kernel sees a brief
# peak or a short command, and only BusyBox's `time` asks it.

# metered COMMAND... becomes it. `time` dies of SIGTERM, so it would hide a checkpointing command's last status.
metered() {
    [ "$peak_units" = 0 ] || [ -n "$checkpoint" ] || [ ! -x "$shipped/busybox" ] ||
        exec "$shipped/busybox" time -f %M -o "$task/meter" "$@"
    exec "$@"
}

# Sets the caller's $ticks, the CPU time of the children that have ended.
count_ticks() {
    local user system
    IFS=' ' read -r _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/self/stat
    ticks=$((user + system))
}

# Raises $peak_kb and $cpu_ms in the watcher, and passes them on. Forked processes share pages. Counting those once is
# dear, so it is done when the plain sum has grown, and otherwise seldom.
take_sample() {
    local sum most cpu
    add_up_processes || return 0
    raise_usage "$most" "$cpu"
    if [ $((sum > peak_kb * 21 / 20 && (sum > weighed_kb * 21 / 20 || now_ms > weighed_ms + 15000))) = 1 ]; then
        weighed_kb=$sum weighed_ms=$now_ms
        ! add_up_processes shares || raise_usage "$sum" 0
    fi
    printf '%15s %15s\n' "$peak_kb" "$cpu_ms" 1<>"$task/samples"
}

# add_up_processes [shares] sets the caller's $sum, $most and $cpu.
add_up_processes() {
    cpu=$(list_tagged "$@" | awk '{ sum += $2; ticks += $4; if ($3 > most) most = $3 }
        END { printf "%.0f %.0f %.0f", sum, most, ticks * 10 }') && [ -n "$cpu" ] || return $?
    sum=${cpu%% *} most=${cpu#* } && most=${most% *} cpu=${cpu##* }
}

read_samples() {
    local peak cpu
    [ ! -s "$task/samples" ] || ! IFS=' ' read -r peak cpu <"$task/samples" || raise_usage "$peak" "$cpu"
}

# `time` reports a signal by its bare number, so this also puts $exit_code right.
read_meter() {
    local line
    [ ! -f "$task/meter" ] || while IFS= read -r line; do
        case $line in
        "Command terminated by signal $exit_code") exit_code=$((exit_code + 128)) ;;
        '' | *[!0-9]*) ;;
        *) raise_usage $((line / peak_units)) 0 ;;
        esac
    done <"$task/meter"
}

# raise_usage PEAK_KB CPU_MS
raise_usage() {
    peak_kb=$(($1 > peak_kb ? $1 : peak_kb)) cpu_ms=$(($2 > cpu_ms ? $2 : cpu_ms))
}

# Raises $disk_kb. What is to size other jobs is all that the site counts.
measure_disk() {
    local now earlier=0 top="${job%/*}"
    if [ "$most_disk_kb" = 0 ]; then set -- "$task" "$top/tmp" "$top/scratch/tmp"; else set -- "$top"; fi
    now=$(du -skxc "$@")
    now=${now##*"$NEWLINE"}
    [ ! -s "$task/disk" ] || IFS=' ' read -r earlier <"$task/disk"
    now=${now%%"$TAB"*}
    disk_kb=$((${now:-0} > earlier ? now : earlier))
    printf '%15s\n' "$disk_kb" 1<>"$task/disk"
} 2>/dev/null

# Succeeds if the failure may be for want of what the next start will have more of, and sets $outgrown.
has_outgrown() {
    local lacking="$cause"
    [ "$cause" != command ] || [ $((most_memory_mb + most_disk_kb)) = 0 ] || lacking=$(print_suspect)
    case $lacking in
    memory) [ "$slot_memory_mb" -gt 0 ] && [ "$slot_memory_mb" -lt "$most_memory_mb" ] && outgrown=$EXIT_MORE_MEMORY ;;
    disk) [ "$slot_disk_kb" -gt 0 ] && [ "$slot_disk_kb" -lt "$most_disk_kb" ] && outgrown=$EXIT_MORE_DISK ;;
    *) false ;;
    esac || return $?
    [ "$cause" = command ] || exit_code=''
    cause=$lacking reason="${exit_code:+Exited $exit_code. }It runs again with more $lacking."
}

# A program can run short and simply exit. It deletes its temporary files; or like Java, it takes a quarter of the slot
# for its heap. Its words alone prove little, so past the generous request it must be seen to have used its share.
print_suspect() {
    measure_disk
    awk -v memory_tight=$((peak_kb * 5 > slot_memory_mb * 1024)) -v memory_low=$((slot_memory_mb < ample_memory_mb)) \
        -v disk_tight=$((disk_kb * 2 > slot_disk_kb)) -v disk_low=$((slot_disk_kb < ample_disk_kb)) '
        /No space left on device|Disk quota exceeded/ { said_disk = 1 }
        /OutOfMemoryError|heap out of memory/ { said_heap = 1 }
        END {
            if (said_disk && (disk_tight || disk_low)) print "disk"
            else if (memory_tight && (said_heap || memory_low)) print "memory"
        }' "$task/err"
}

# A site stops a job that is over its request just as it evicts one.
name_excess() {
    read_samples
    [ ! -s "$task/disk" ] || IFS=' ' read -r disk_kb <"$task/disk"
    if [ $((slot_memory_mb > 0 && peak_kb > slot_memory_mb * 1024)) = 1 ]; then
        cause=memory
    elif [ $((slot_disk_kb > 0 && disk_kb > slot_disk_kb)) = 1 ]; then
        cause=disk
    fi
}
