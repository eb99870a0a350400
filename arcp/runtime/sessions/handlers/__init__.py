"""Each kind of request: from its frame to the service, and from there to its reply."""
