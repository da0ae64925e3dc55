"""What a job is sent: its requirements, its plan, and the bootstrap that carries the plan out."""
