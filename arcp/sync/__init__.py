"""The client and the agent's context, for code that blocks."""

from arcp.sync.context import Context
from arcp.sync.job import Job
from arcp.sync.opening import Server, connect, serve, spawn
from arcp.sync.session import Session

__all__ = ["Context", "Job", "Server", "Session", "connect", "serve", "spawn"]
