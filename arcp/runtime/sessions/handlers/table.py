"""Which handler takes each request that needs a task, and in which order."""

from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers.artifacts import ArtifactRequests
from arcp.runtime.sessions.handlers.control import ControlRequests
from arcp.runtime.sessions.handlers.listing import Listings
from arcp.runtime.sessions.handlers.observation import Observations
from arcp.runtime.sessions.handlers.subscriptions import Subscriptions
from arcp.runtime.sessions.session import Session
from arcp.wire import messages as m
from arcp.wire.codec import Observe

# The last argument is the frame's message, of the type that the handler is listed under.
Handler = Callable[[Session, m.Frame, Any], Awaitable[None]]


class RequestQueue(Enum):
    """A session's requests in one queue are answered in order. A transfer holds up no query."""

    QUERIES = auto()
    TRANSFERS = auto()


class Handling(NamedTuple):
    handler: Handler
    queue: RequestQueue | None  # Without one, the request waits for no other.


Handlers = Mapping[type, Handling]


def handlers(basics: Basics, service: Service, vault: Vault) -> Handlers:
    control = ControlRequests(service.control, basics.journal)
    subscriptions = Subscriptions(basics, service.directory, vault)
    observations = Observations(service.directory, basics.clock, basics.tasks)
    listings = Listings(
        service.directory,
        basics.store.jobs,
        service.describe_nodes,
        guards_totals=basics.settings.guards_totals,
    )
    artifacts = ArtifactRequests(service.transfers, basics.settings.limits)
    return {
        m.Cancel: Handling(control.cancel, queue=None),
        m.Answer: Handling(control.answer, queue=None),
        m.Send: Handling(control.send, queue=None),
        m.Subscribe: Handling(subscriptions.subscribe, RequestQueue.QUERIES),
        m.Unsubscribe: Handling(subscriptions.unsubscribe, RequestQueue.QUERIES),
        Observe: Handling(observations.observe, RequestQueue.QUERIES),
        m.ListJobs: Handling(listings.jobs, RequestQueue.QUERIES),
        m.ListNodes: Handling(listings.nodes, RequestQueue.QUERIES),
        m.PutArtifact: Handling(artifacts.put, RequestQueue.TRANSFERS),
        m.FetchArtifact: Handling(artifacts.fetch, RequestQueue.TRANSFERS),
        m.ReleaseArtifact: Handling(artifacts.release, RequestQueue.TRANSFERS),
    }
