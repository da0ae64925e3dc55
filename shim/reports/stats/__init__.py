"""A run's times and resource use, from what its executions recorded in the store; see docs/resources.md."""
