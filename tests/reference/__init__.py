"""The API reference: what is public, how it is written down, and that it is current."""
