# Prints the lines of a manifest that the objects alone do not tell: executables and empty directories.
{ parent = $5; sub(/[^\/]+\/?$/, "", parent); filled[parent] }
$1 == "d" { directories[$5] = $0 }
$1 == "f" && $2 ~ /[1357]..$/
END { for (url in directories) if (!(url in filled)) print directories[url] }
