"""The Snakemake executor; see docs/snakemake.md.

Every start of Snakemake imports these modules, so only their functions touch `shim`'s names, which load on use.
"""
