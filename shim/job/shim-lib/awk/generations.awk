# Reads a listing. Prints `NUMBER MD5 SIZE URL` for each generation of a checkpoint in it, the newest first.
match($1, /\/generation\.[0-9]+\.[0-9a-f]+$/) {
    split(substr($1, RSTART), parts, ".")
    for (at = ++count; at > 1 && lines[at - 1] + 0 < parts[2] + 0; at--) lines[at] = lines[at - 1]
    lines[at] = parts[2] OFS parts[3] OFS $2 OFS $1
}
END { for (at = 1; at <= count; at++) print lines[at] }
