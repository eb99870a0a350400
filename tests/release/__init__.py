"""The guard of the released surface: what a release offered may grow, but not go or narrow.

Each release has a record in `records/`. To record the next one, run this at its commit:

    python -m tests.release > /tmp/record.toml && mv /tmp/record.toml tests/release/records/X.toml

To record another checkout, give its directory as the argument. A record is never edited.
"""
