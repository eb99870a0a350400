"""The jobs that this node owns, each from its start to its one end."""
