"""The ways in over HTTP: the WebSocket's upgrade, the console, the probes and the metrics."""
