"""What a caller can ask of a runtime, whichever way it came in. No frames and no links."""
