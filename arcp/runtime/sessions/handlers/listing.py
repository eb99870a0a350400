"""Listing jobs (§6.6) and nodes."""

from collections.abc import Awaitable, Callable

from arcp.runtime.rules import access
from arcp.runtime.service.summaries import LARGEST_REPLY, Summaries
from arcp.runtime.sessions.session import Session
from arcp.wire import features
from arcp.wire import messages as m

_ENVELOPE_SIZE = 4096


class Listings:
    def __init__(
        self,
        summaries: Summaries,
        describe_nodes: Callable[[], Awaitable[list[m.NodeSummary]]],
        *,
        guards_totals: bool,
    ) -> None:
        self._guards_totals = guards_totals
        self._summaries = summaries
        self._describe_nodes = describe_nodes

    async def jobs(self, session: Session, frame: m.Frame, request: m.ListJobs) -> None:
        session.caller.require(features.LIST_JOBS, "session.list_jobs")
        room = min(session.max_frame_size, LARGEST_REPLY) - _ENVELOPE_SIZE
        reply = await self._summaries.page(session.caller, request, room)
        reply.request_id = frame.id
        session.peer.send(reply)

    async def nodes(self, session: Session, frame: m.Frame, request: m.ListNodes) -> None:
        session.caller.require(features.NODES, "listing nodes")
        if self._guards_totals:
            access.require_overview(session.caller.permissions)
        session.peer.send(m.Nodes(await self._describe_nodes(), frame.id))
