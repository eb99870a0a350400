"""The doors by name. Each needs the extra of the same name, and is imported only when chosen."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Literal

from arcp.errors import InvalidRequest
from arcp.runtime.doors.door import Door

DoorName = Literal["http", "mcp", "a2a"]
Doors = Mapping[str, Callable[[], Door]]  # The key is the first segment of a door's paths.

PATHS = {"http": "/api/jobs", "mcp": "/mcp", "a2a": "/a2a/AGENT"}  # Each caller begins here.


def load(names: Iterable[str], *, served: bool = False) -> Doors:
    """`served` says that the runtime has a port of its own, and so needs uvicorn."""
    doors: dict[str, Callable[[], Door]] = {}
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str) or name not in PATHS:
            raise InvalidRequest(f"there is no door {name!r}; choose from {', '.join(PATHS)}")
        try:
            import_module("uvicorn" if served else "starlette")
            doors[segment_of(PATHS[name])] = import_module(f"arcp.runtime.doors.{name}").new_door
        except ModuleNotFoundError as error:
            raise InvalidRequest(
                f"the {name} door needs {error.name}: install arcp with its `{name}` extra"
            ) from None
    return doors


def segment_of(path: str) -> str:
    return path[1:].partition("/")[0]


def name_at(path: str) -> str | None:
    """The door that this path belongs to, whether it is open or not."""
    segment = segment_of(path)
    return next((name for name, first in PATHS.items() if segment_of(first) == segment), None)
