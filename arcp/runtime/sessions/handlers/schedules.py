"""Listing schedules."""

from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers.handling import Handlers, Handling, RequestQueue
from arcp.runtime.sessions.session import Session
from arcp.wire import features, teams
from arcp.wire import messages as m


def handlers(service: Service) -> Handlers:
    async def list_schedules(session: Session, frame: m.Frame, _: teams.ListSchedules) -> None:
        session.caller.require(features.TEAMS, "listing schedules")
        session.peer.send(teams.Schedules(await service.ticker.describe(session.caller), frame.id))

    return {teams.ListSchedules: Handling(list_schedules, RequestQueue.QUERIES)}
