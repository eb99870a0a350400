"""What the runtime does for each request of a session."""
