# Given the directories of /proc, prints `PID RESIDENT_KB PEAK_KB TICKS` for each live process whose limit on locks is
# `tag`. The ticks are its CPU time, with that of the children that it has waited for.
# With `shares`, a resident page is divided among the processes that have it, where the kernel tells.
function field(file, pattern, number,    line, words, value) {
    while ((getline line <file) > 0) if (line ~ pattern && split(line, words, " ")) value = words[number]
    close(file)
    return value
}

function ticks(file,    line, words) {
    if ((getline line <file) > 0 && sub(/.*\) /, "", line)) split(line, words, " ")
    close(file)
    return words[12] + words[13] + words[14] + words[15]
}

BEGIN {
    for (at = 1; at < ARGC; at++) {
        if (field(ARGV[at] "/limits", "^Max file locks", 4) != tag) continue
        status = ARGV[at] "/status"
        # A first thread that has ended shows as a zombie while the others run on.
        if (field(status, "^State:", 2) == "Z" && field(status, "^Threads:", 2) <= 1) continue
        resident = shares ? field(ARGV[at] "/smaps_rollup", "^Pss:", 2) : ""
        memory = sprintf("%d\t%d", resident == "" ? field(status, "^VmRSS:", 2) : resident, field(status, "^VmHWM:", 2))
        all = all sprintf("%s\t%s\t%.0f\n", substr(ARGV[at], 7), memory, ticks(ARGV[at] "/stat"))
    }
    printf "%s", all
}
