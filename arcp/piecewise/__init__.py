"""Large JSON in short steps, so that an event loop goes on meanwhile."""
