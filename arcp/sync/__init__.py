"""The client and the agent's context, for code that blocks."""

from importlib import import_module
from typing import TYPE_CHECKING

from arcp.blocking.job import Job
from arcp.blocking.opening import connect, spawn
from arcp.blocking.session import Session
from arcp.sync.serving import Server, serve

# The context loads on first use, so that a client never pays for the runtime.
if TYPE_CHECKING:
    from arcp.runtime.agents.blocking_context import Context
else:

    def __getattr__(name):
        if name != "Context":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("arcp.runtime.agents.blocking_context").Context

    def __dir__():
        return __all__


__all__ = ["Context", "Job", "Server", "Session", "connect", "serve", "spawn"]
