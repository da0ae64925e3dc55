"""Measurements on a real pool. `docs/speed.md` and `docs/faults.md` hold the figures and the method."""
