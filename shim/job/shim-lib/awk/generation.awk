# Lists: the prefix for new files; md5sum's lines, by inode; the latest generation; the lines from changes.awk.
# Completes those lines. Content that the latest generation has keeps its address.
list == 0 { prefix = $0; next }
list == 1 { digest[substr($0, 37)] = substr($0, 1, 32); next }
list == 2 { if (/^f/) address[$4] = $5; next }
/^f/ && $4 == "-" {
    if (!($8 in digest)) exit 1
    $4 = digest[$8]
    $5 = $4 in address ? address[$4] : prefix $4
}
{ print }
