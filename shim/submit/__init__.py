"""From tasks to batches in a scheduler's queue, leaving out what is done or under way."""
