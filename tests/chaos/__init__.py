"""Real processes under random faults: the code of `scripts/chaos`, and short runs of it."""
