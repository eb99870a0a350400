"""What a handler of a session's request is."""

from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from arcp.runtime.sessions.session import Session
from arcp.wire import messages as m

# The last argument is the frame's message, of the type that the handler is listed under.
Handler = Callable[[Session, m.Frame, Any], Awaitable[None]]


class RequestQueue(Enum):
    """A session's requests in one queue are answered in order. A transfer holds up no query."""

    QUERIES = auto()
    TRANSFERS = auto()
    PAGES = auto()  # These read a job's log or its steps.


class Handling(NamedTuple):
    handler: Handler
    queue: RequestQueue | None  # Without one, the request waits for no other.


Handlers = Mapping[type, Handling]
