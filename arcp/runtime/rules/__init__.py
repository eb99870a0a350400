"""Decisions as functions of values. Nothing here waits, or touches the store or a link."""
