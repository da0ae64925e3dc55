# Lists: a command of s5cmd's; its operands, a line for each call. Prints the lines of a `run` file.
list == 0 { command = $0; next }
{
    line = command
    for (field = 1; field <= NF; field++) {
        word = $field
        gsub(/\047/, "\047\"\047\"\047", word)
        line = line " \047" word "\047"
    }
    print line
}
