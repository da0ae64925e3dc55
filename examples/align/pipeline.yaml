conda: [bioconda::bwa, bioconda::samtools]
memory: auto
steps:
  index: {inputs: g.fa, script: bwa index g.fa}
  align:
    inputs: [g.fa, step://index/*, "in.fq.gz={{reads}}"]
    script: |
      bwa mem g.fa in.fq.gz | samtools sort -o out.bam
      samtools flagstat -O json out.bam >stats.json
  report:
    gather: true
    inputs: {bams: step://align/out.bam}
    script: for bam in bams/*/out.bam; do echo "$bam $(samtools view -c -F 4 "$bam")"; done >report.txt
