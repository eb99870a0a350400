"""A job from its start to its one end."""
