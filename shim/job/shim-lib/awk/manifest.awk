# Lists: `draft` or `final`; md5sum's lines; the copies that were not made; what was found.
# Prints the lines of a manifest. A final one fails unless each of its files has a digest.
list == 0 { is_final = $0 == "final"; next }
list == 1 { digest[substr($0, 35)] = substr($0, 1, 32); next }
list == 2 { unstored[$2]; next }
$4 in unstored { next }
is_final && $1 == "f" && !($6 in digest) { exit 1 }
{ print $1, $2, $3, ($6 in digest ? digest[$6] : "-"), $4, $5 }
