"""Calling agents: one reader, one table of pending operations.

Start at `pending`, the table. `connect.open_session` shows how the other parts fit around it.
"""
