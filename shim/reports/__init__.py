"""Explanations for people: why a task fared as it did, what a run cost, and whether a pool is fit for use."""
