"""Listing schedules."""

from arcp.runtime.core.basics import Basics
from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers.handling import Handlers


def handlers(basics: Basics, service: Service) -> Handlers:
    return {}
