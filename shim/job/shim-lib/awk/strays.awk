# Lists: a directory; the `PREFIX NAME` hints; the copies that were wanted; s5cmd's reply.
# Prints the files that a wildcard brought unasked. In `cp PREFIX+KEY DIRECTORY+KEY`, the lengths tell where KEY starts.
list == 0 { directory = $0; next }
list == 1 { into[$1] = directory "/" substr($2, 1, length($2) - 1); next }
list == 2 { wanted["cp " $1 " " $2]; next }
!($0 in wanted) {
    for (prefix in into) {
        size = (length($0) - length("cp " prefix " " into[prefix])) / 2
        key = substr($0, length($0) - size + 1)
        if ($0 == "cp " prefix key " " into[prefix] key) print into[prefix] key
    }
}
