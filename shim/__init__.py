"""Run containerized tasks on a restricted HTCondor pool, with their data in S3 or MinIO."""
