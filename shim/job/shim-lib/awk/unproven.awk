# Lists: `DIGEST  ./NAME` lines; a fetch list. Prints the files whose digest is not their ETag, with that digest added.
list == 0 { at = index($0, "  "); digest[substr($0, at + 4)] = substr($0, 1, at - 1); next }
/^[dmw]/ { next }
!($6 in digest) { exit 1 }
digest[$6] "" != $3 "" { print $0, digest[$6] }
