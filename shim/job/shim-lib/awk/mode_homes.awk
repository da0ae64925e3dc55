# Lists: `FILE WORKDIR EXECUTION`; the task's outputs; the lines from modes.awk.
# Prints a copy of FILE for each prefix that received one of those lines.
list == 0 { file = $1; workdir = $2; execution = $3; next }
list == 1 { bases[$5]; next }
{
    home = $5
    sub(/[^\/]*$/, "", home)
    for (base in bases) if (index($5, base) == 1) home = base
    if (index($5, workdir) == 1) home = workdir
    if (!seen[home]++) print file, home ".shim/modes/" execution
}
