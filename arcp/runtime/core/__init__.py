"""What every part of a node builds on. Nothing here knows a running job or a session."""
