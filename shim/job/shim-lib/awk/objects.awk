# Reads the JSON of s5cmd's `ls` and `head`. Prints `URL SIZE ETAG MODIFIED ENCRYPTION` lines, and errors as plain text.
# If a trace shows this machine's clock to be behind the store's, the first line is `behind SECONDS`.

# A control character comes out as a backslash, so that it cannot break a line.
function text(name,    at, rest, value, code) {
    if (!(at = index($0, "\"" name "\":\""))) return ""
    rest = substr($0, at + length(name) + 4)
    while (match(rest, /["\\]/) && substr(rest, RSTART, 1) != "\"") {
        code = substr(rest, RSTART + 1, substr(rest, RSTART + 1, 1) == "u" ? 5 : 1)
        value = value substr(rest, 1, RSTART - 1) (code in unescaped ? unescaped[code] : "\\")
        rest = substr(rest, RSTART + 1 + length(code))
    }
    return value substr(rest, 1, RSTART - 1)
}

function seconds(hours, minutes, rest) { return hours * 3600 + minutes * 60 + rest }

BEGIN {
    unescaped["\""] = "\""; unescaped["u0026"] = "&"; unescaped["u003c"] = "<"; unescaped["u003e"] = ">"
    unescaped["u2028"] = "\342\200\250"; unescaped["u2029"] = "\342\200\251"
}
/^\{"message":/ {
    if (match($0, /X-Amz-Date: [0-9]+T/)) {
        at = RSTART + RLENGTH
        here = seconds(substr($0, at, 2), substr($0, at + 2, 2), substr($0, at + 4, 2))
    } else if (!compared && match($0, /nDate: [A-Za-z]+, [0-9]+ [A-Za-z]+ [0-9]+ /)) {
        at = RSTART + RLENGTH
        behind = (seconds(substr($0, at, 2), substr($0, at + 3, 2), substr($0, at + 6, 2)) - here + 86400) % 86400
        compared = 1
    }
    next
}
/^\{"key":/ {
    size = match($0, /,"size":[0-9]+/) ? substr($0, RSTART + 8, RLENGTH - 8) : 0
    lines[++count] = text("key") OFS size OFS (text("etag") == "" ? "-" : text("etag")) OFS \
        substr(text("last_modified") "-", 1, 19) OFS text("server_side_encryption")
    next
}
{ lines[++count] = /^\{/ ? "ERROR \"" text("command") "\": " text("error") : $0 }
END {
    if (behind >= 2 && behind < 43200) print "behind " behind
    for (number = 1; number <= count; number++) print lines[number]
}
