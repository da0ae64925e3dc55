# The image for jobs of `snakemake --executor shim`. Add your rules' programs on top of it.
ARG BASE=python:3.13-slim
FROM ${BASE}

# Each job runs Snakemake again, with flags that only the same version is sure to know: give `snakemake --version`.
ARG SNAKEMAKE_VERSION
RUN python -m pip install --no-cache-dir "snakemake==${SNAKEMAKE_VERSION:?give it with --build-arg}" \
    snakemake-storage-plugin-s3
