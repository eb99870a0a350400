"""Reading a job's input, and deleting a job."""

from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers.handling import Handlers, Handling, RequestQueue
from arcp.runtime.sessions.session import Session
from arcp.wire import features, teams
from arcp.wire import messages as m


def handlers(service: Service) -> Handlers:
    async def fetch_input(session: Session, frame: m.Frame, request: teams.FetchInput) -> None:
        session.caller.require(features.TEAMS, "reading a job's input")
        piece = await service.inputs.read(session.caller, frame.job_id, request.offset)
        session.peer.send(teams.InputData(piece.data, piece.size, frame.id))

    async def delete(session: Session, frame: m.Frame, request: teams.DeleteJob) -> None:
        session.caller.require(features.TEAMS, "deleting a job")
        await service.deleting.delete(session.caller, frame.job_id)
        session.peer.send(m.Done(frame.id))

    return {
        teams.FetchInput: Handling(fetch_input, RequestQueue.TRANSFERS),
        teams.DeleteJob: Handling(delete, queue=None),
    }
