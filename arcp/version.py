__version__ = "0.2.0"
"""The version of this package, which it also gives in each handshake."""
