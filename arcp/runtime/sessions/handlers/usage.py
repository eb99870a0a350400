"""A session's questions about spending."""

from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers.handling import Handlers, Handling, RequestQueue
from arcp.runtime.sessions.session import Session
from arcp.wire import features, teams
from arcp.wire import messages as m

_LARGEST_REPLY = 256 * 1024
_ENVELOPE_SIZE = 8192  # It has room for the cursor, and for the row that fills the page.


def handlers(service: Service) -> Handlers:
    async def usage(session: Session, frame: m.Frame, request: teams.ListUsage) -> None:
        session.caller.require(features.TEAMS, "a report of spending")
        room = min(session.max_frame_size, _LARGEST_REPLY) - _ENVELOPE_SIZE
        rows, cursor = await service.accounts.usage(session.caller, request, room=room)
        session.peer.send(teams.UsageRows(rows, cursor, frame.id))

    async def quotas(session: Session, frame: m.Frame, request: teams.ListQuotas) -> None:
        session.caller.require(features.TEAMS, "listing quotas")
        session.peer.send(teams.Quotas(await service.accounts.quotas(session.caller), frame.id))

    return {
        teams.ListUsage: Handling(usage, RequestQueue.QUERIES),
        teams.ListQuotas: Handling(quotas, RequestQueue.QUERIES),
    }
