"""A launcher that goes on as a job of the schedd, while its user is logged out."""
