"""The launcher's side of S3."""
