"""Each agent as an A2A agent, and each job as a task. The official SDK speaks the protocol."""

from arcp.runtime.doors.a2a.routing import A2ADoor
from arcp.runtime.doors.door import Door


def new_door() -> Door:
    return A2ADoor()
