# Snakemake reads this by itself. Add --container-image and --default-storage-prefix on the command line.
executor: shim
default-storage-provider: s3
jobs: 100
keep-going: true
seconds-between-status-checks: 1
default-resources:
  mem_mb: 1024
  disk_mb: max(2 * input.size_mb, 1024)
