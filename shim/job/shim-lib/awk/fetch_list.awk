# For the `aws` stand-in. Lists: `URL NAME` of one object, or a prefix alone; lines from objects.awk.
# Prints a fetch list; or fails, and prints why.

# A listing does not tell the size of an object's parts. Most tools choose one of these, in MiB.
function guess_part(size, etag,    usual, choices, choice) {
    if (!sub(/^[0-9a-f]+-/, "", etag)) return "0?"
    choices = split("8 50 5 16 10 15 32 64 100 128", usual, " ")
    for (choice = 1; choice <= choices; choice++)
        if (int((size - 1) / (usual[choice] * 1048576)) + 1 == etag + 0) return usual[choice] "?"
    return "-"
}

list == 0 { prefix = $1; only = $2; next }
!/^s3:/ || $1 ~ /\/$/ { next }
{ name = only != "" ? only : substr($1, length(prefix) + 1) }
("/" name "/") ~ /\/\.\.\// { problem = $1 " would land outside its directory." }
$1 ~ /\\/ { problem = $1 " has a control character or a backslash in its name." }
{ lines[++count] = "f" OFS $2 OFS $3 OFS guess_part($2, $3) OFS $1 OFS name }
END {
    if (problem != "" || only != "" && !count) { print problem; exit 1 }
    for (number = 1; number <= count; number++) print lines[number]
}
