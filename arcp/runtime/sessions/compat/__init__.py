"""What only some clients need. `arcp.wire.profiles` says which, and why."""
