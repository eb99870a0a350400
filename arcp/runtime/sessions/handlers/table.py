"""Which handler takes each request that needs a task, and in which order."""

from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.service.service import Service
from arcp.runtime.sessions.handlers import browsing, keeping, schedules, usage
from arcp.runtime.sessions.handlers.artifacts import ArtifactRequests
from arcp.runtime.sessions.handlers.control import ControlRequests
from arcp.runtime.sessions.handlers.handling import Handlers, Handling, RequestQueue
from arcp.runtime.sessions.handlers.listing import Listings
from arcp.runtime.sessions.handlers.observation import Observations
from arcp.runtime.sessions.handlers.subscriptions import Subscriptions
from arcp.wire import messages as m
from arcp.wire.codec import Observe


def handlers(basics: Basics, service: Service, vault: Vault) -> Handlers:
    control = ControlRequests(service.control, basics.journal)
    subscriptions = Subscriptions(basics, service.directory, vault)
    observations = Observations(service.directory, basics.clock, basics.tasks)
    listings = Listings(
        service.summaries,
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
        **browsing.handlers(service),
        **keeping.handlers(service),
        **schedules.handlers(service),
        **usage.handlers(service),
    }
