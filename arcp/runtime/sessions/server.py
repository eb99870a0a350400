"""The ARCP protocol as a way into the service."""

from contextvars import copy_context
from functools import partial

from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.runtime.rules.offers import Catalogue
from arcp.runtime.service.service import Service
from arcp.runtime.sessions.connection import Connection
from arcp.runtime.sessions.delivery import Sources
from arcp.runtime.sessions.handlers.table import handlers
from arcp.runtime.sessions.handshake import Handshake
from arcp.runtime.sessions.parties import Parties
from arcp.runtime.sessions.peer import Origin
from arcp.runtime.sessions.requests import Requests
from arcp.runtime.sessions.roster import Roster
from arcp.transport.link import Link


class SessionServer:
    """It holds what all of a node's connections share."""

    def __init__(
        self,
        basics: Basics,
        service: Service,
        *,
        roster: Roster,
        catalogue: Catalogue,
        sources: Sources,
        hints: Hints,
        parties: Parties,
    ) -> None:
        self._basics = basics
        self._context = copy_context()
        self._roster = roster
        self._handshake = Handshake(
            basics,
            roster=roster,
            catalogue=catalogue,
            sources=sources,
            hints=hints,
            parties=parties,
        )
        self._serve = partial(
            Requests,
            basics=basics,
            handlers=handlers(basics, service, sources.vault),
            submitting=service.submitting,
        )

    def accept(self, link: Link, origin: Origin) -> None:
        """The link keeps its connection from here on."""
        self._context.copy().run(
            Connection,
            link,
            origin,
            self._basics,
            roster=self._roster,
            handshake=self._handshake,
            serve=self._serve,
        )
