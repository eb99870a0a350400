"""Schedules, as they are registered."""


class Schedules:
    """Those of one runtime, by name."""
