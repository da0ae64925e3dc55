"""The state of submitted tasks, from the store and the scheduler; and the last steps of their lives."""
