# Lists: what the store says of some objects now; their lines from unproven.awk, each ending in the digests of its
# downloads. Prints `changed URL` alone, or else the lines to download again, after `damaged URL` if one surely is.
#
# With a key of the store's own (AES256), an ETag is a digest like any other. With KMS it only looks like one.
# Where it proves nothing, two downloads that agree are the proof.
list == 0 { etag[$1] = $3; encryption[$1] = $5; next }
!($5 in etag) { unanswered = 1 }
{
    is_kms = encryption[$5] ~ /^aws:kms/
    if (etag[$5] "" != $3 "" && !($4 == "m" && (is_kms || etag[$5] ~ /-/))) changed = $5
    is_digest = $4 == "m" || $4 ~ /^[0-9]+$/ && !is_kms
    if (!is_digest && NF > 7 && $NF "" == $(NF - 1) "") next
    if (is_digest || NF > 7) damaged = $5
    again[++count] = $0
}
END {
    if (unanswered) exit 1
    if (changed) { print "changed " changed; exit }
    if (damaged) print "damaged " damaged
    for (number = 1; number <= count; number++) print again[number]
}
