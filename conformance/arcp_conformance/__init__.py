"""Judges ARCP runtimes and clients by their raw frames. Its interface is `arcp-conformance`."""

__version__ = "0.2.0"
