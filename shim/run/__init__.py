"""Runs: submitting, watching and collecting. The only user of the store."""
