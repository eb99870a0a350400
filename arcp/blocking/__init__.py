"""The client for code that blocks, and the portal from a thread into an event loop."""
