"""`make chaos`: a run under faults of the pool, the store and the launcher, and then an audit."""
