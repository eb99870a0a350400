"""The plain HTTP door, below `api/`."""

from arcp.runtime.doors.http.api import Api as new_door

__all__ = ["new_door"]
