"""Steps, and the order among their tasks. No I/O."""
