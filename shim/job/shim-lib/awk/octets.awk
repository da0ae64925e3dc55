# Lists: a count of parts; `NUMBER MD5` for each, in any order. Prints the digests in order, as printf's escapes.
function nibble(digest, at) { return index("123456789abcdef", substr(digest, at, 1)) }

list == 0 { parts = $1; next }
{ digests[$1] = $2 }
END {
    for (part = 0; part < parts; part++) {
        if (!(part in digests)) exit 1
        for (at = 1; at < 32; at += 2) printf "\\%03o", 16 * nibble(digests[part], at) + nibble(digests[part], at + 1)
    }
}
