"""What tasks left in the store: reading it, fetching it and deleting it."""
