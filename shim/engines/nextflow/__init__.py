"""Nextflow, by two routes: a work directory that it prepared (`wrapper`), and its AWS Batch executor (`launcher`)."""
