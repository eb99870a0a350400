"""Calling agents: one reader, one table of pending operations."""
