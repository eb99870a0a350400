"""The suite as a client: it judges a runtime."""
