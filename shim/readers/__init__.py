"""What users write, as tasks: task files, tables, env files and docker lines."""
