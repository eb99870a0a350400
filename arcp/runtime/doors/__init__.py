"""The ways in over HTTP: the WebSocket's upgrade, the doors, the console, probes and metrics."""
