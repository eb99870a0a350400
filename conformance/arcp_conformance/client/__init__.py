"""The suite as a scripted runtime: it judges a client."""
