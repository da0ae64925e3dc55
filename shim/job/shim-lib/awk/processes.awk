# Given the directories of /proc, prints `PID RESIDENT_KB PEAK_KB` for each live process whose limit on locks is `tag`.
function field(file, pattern, number,    line, words, value) {
    while ((getline line <file) > 0) if (line ~ pattern && split(line, words, " ")) value = words[number]
    close(file)
    return value
}

BEGIN {
    for (at = 1; at < ARGC; at++) {
        if (field(ARGV[at] "/limits", "^Max file locks", 4) != tag) continue
        status = ARGV[at] "/status"
        # A first thread that has ended shows as a zombie while the others run on.
        if (field(status, "^State:", 2) == "Z" && field(status, "^Threads:", 2) <= 1) continue
        all = all sprintf("%s\t%d\t%d\n", substr(ARGV[at], 7), field(status, "^VmRSS:", 2), field(status, "^VmHWM:", 2))
    }
    printf "%s", all
}
