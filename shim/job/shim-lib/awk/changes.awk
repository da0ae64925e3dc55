# Lists: a checkpoint's latest generation; the listing of its directory.
# Prints the lines of the next generation, in which a file that has changed has no digest and no address yet.
list == 0 { if (/^f/) stored[$6, $3, $8, $9] = $4 OFS $5; next }
{ print $1, $2, $3, (($6, $3, $7, $8) in stored ? stored[$6, $3, $7, $8] : "-" OFS "-"), $6, $5, $7, $8 }
