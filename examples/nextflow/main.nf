// Counts the words of each text in a job of its own, and adds the counts up.
//
//   shim nextflow run examples/nextflow

process COUNT {
    input:
    path text

    output:
    path "${text.baseName}.count"

    script:
    """
    wc -w <'${text}' >'${text.baseName}.count'
    """
}

process TOTAL {
    input:
    path counts

    output:
    stdout

    script:
    """
    awk '{ total += \$1 } END { print total, "words" }' ${counts}
    """
}

workflow {
    counts = COUNT(channel.fromPath("${projectDir}/texts/*.txt"))
    TOTAL(counts.collect()).view()
}
