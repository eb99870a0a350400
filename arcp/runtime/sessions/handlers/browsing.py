"""Pages of a job's log and of its steps, and an agent's description."""

from arcp.runtime.service.browsing import LARGEST_PAGE
from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers.handling import Handlers, Handling, RequestQueue
from arcp.runtime.sessions.session import Session
from arcp.wire import features, teams
from arcp.wire import messages as m

_ENVELOPE_SIZE = 4096


def handlers(service: Service) -> Handlers:
    async def read_log(session: Session, frame: m.Frame, request: teams.ReadLog) -> None:
        session.caller.require(features.TEAMS, "reading a page of a job's log")
        reply = await service.browsing.read_log(
            session.caller, frame.job_id, request, _room(session)
        )
        reply.request_id = frame.id
        session.peer.send(reply)

    async def list_steps(session: Session, frame: m.Frame, request: teams.ListSteps) -> None:
        session.caller.require(features.TEAMS, "listing a job's steps")
        reply = await service.browsing.list_steps(
            session.caller, frame.job_id, request.after, _room(session)
        )
        reply.request_id = frame.id
        session.peer.send(reply)

    async def describe(session: Session, frame: m.Frame, request: teams.DescribeAgent) -> None:
        session.caller.require(features.TEAMS, "describing an agent")
        reply = service.descriptions.of_agent(session.caller, request.agent)
        reply.request_id = frame.id
        session.peer.send(reply)

    return {
        teams.ReadLog: Handling(read_log, RequestQueue.PAGES),
        teams.ListSteps: Handling(list_steps, RequestQueue.PAGES),
        teams.DescribeAgent: Handling(describe, RequestQueue.QUERIES),
    }


def _room(session: Session) -> int:
    return min(session.max_frame_size - _ENVELOPE_SIZE, LARGEST_PAGE)
