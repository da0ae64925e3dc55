# Prints the error that best explains s5cmd's reply. An absent object counts only when nothing else went wrong.
/^(cp |rm |s3:|behind |\{)|fetching region failed/ { next }
/no object found$|not found$|NoSuchKey/ { absent = $0; next }
!other || /^ERROR no data moved/ { other = $0 }
END {
    line = other ? other : absent ? absent : "s5cmd did not say that it had finished"
    sub(/^ERROR /, "", line)
    sub(/,? request id: .*/, "", line)
    print line
}
