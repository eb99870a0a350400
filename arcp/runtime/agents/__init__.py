"""Users' code: how it is registered and run, and all that it can do through its context."""
