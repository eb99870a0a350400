"""A node's Prometheus metrics, read at the scrape: running jobs pay nothing for them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import REGISTRY, CollectorRegistry, make_wsgi_app
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from arcp.runtime.core import hooks
from arcp.runtime.core.stats import DURATION_BOUNDS
from arcp.runtime.node import Node
from arcp.store.database import StoreError
from arcp.version import __version__

_STORE_PATIENCE = 2.0  # A scrape matters most while the store is in trouble.


class _Waiting(NamedTuple):
    """The store's live jobs that no node has."""

    queued: int
    oldest_queued_at: float | None
    unloaded: int


def content_type(accept: str) -> str:
    return _render(CollectorRegistry(), accept)[1]


def _render(registry: CollectorRegistry, accept: str) -> tuple[bytes, str]:
    # The library's WSGI application is its documented way to choose a format.
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/metrics", "HTTP_ACCEPT": accept}
    headers: dict[str, str] = {}
    body = make_wsgi_app(registry)(request, lambda status, given: headers.update(given))
    return b"".join(body), headers["Content-Type"]


async def scrape(node: Node, accept: str) -> bytes:
    """The page, with all that the program's default registry holds."""
    jobs, waiting, owed = node.parts.basics.store.jobs, None, None
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(_STORE_PATIENCE):
            waiting = _Waiting(*await jobs.queue(), unloaded=await jobs.unloaded())
            runner = node.parts.hook_runner
            owed = await runner.stored.count() if runner.roll.has_any else None
    registry = CollectorRegistry()
    registry.register(_NodeCollector(node, waiting, owed))
    registry.register(REGISTRY)
    return _render(registry, accept)[0]


class _NodeCollector(Collector):
    def __init__(self, node: Node, waiting: _Waiting | None, owed: dict[str, int] | None) -> None:
        self._node = node
        self._waiting = waiting  # There is none if the store did not answer.
        self._owed = owed

    def collect(self) -> Iterator[Metric]:
        identity = {"id": self._node.id, "version": __version__}
        yield InfoMetricFamily("arcp_node", "This node.", identity)
        yield from self._totals()
        yield from self._hooks()
        for name, meaning, value in self._gauges():
            yield GaugeMetricFamily(f"arcp_{name}", meaning, value)

    def _totals(self) -> Iterator[Metric]:
        stats = self._node.parts.stats
        yield CounterMetricFamily("arcp_jobs_accepted", "Jobs accepted.", stats.accepted)
        yield CounterMetricFamily("arcp_events", "Events and job ends stored.", stats.records)
        journal = self._node.parts.basics.journal
        yield CounterMetricFamily("arcp_commits", "Group commits.", journal.commits)
        failures = stats.revocation_failures
        yield CounterMetricFamily("arcp_revocation_failures", "Failed tries to revoke.", failures)
        ended = CounterMetricFamily("arcp_jobs_ended", "Jobs ended.", labels=["agent", "status"])
        for labels, count in stats.ended.items():
            ended.add_metric(labels, count)
        yield ended
        bounds = [*map(str, DURATION_BOUNDS), "+Inf"]
        yield HistogramMetricFamily(
            "arcp_job_duration_seconds",
            "Time from a job's acceptance to its end.",
            list(zip(bounds, accumulate(stats.durations), strict=True)),
            stats.total_duration,
        )

    def _hooks(self) -> Iterator[Metric]:
        """A runtime whose store knows of no hook has none of these."""
        stats, outbox = self._node.parts.stats, self._node.parts.outbox
        labels = ["occasion", "hook"]
        for name, meaning, counts in (
            ("calls", "Calls of hooks that have ended here.", stats.hook_calls),
            ("failures", "Calls of hooks that raised or timed out.", stats.hook_failures),
            ("calls_given_up", "Calls that will never be made.", stats.hook_calls_given_up),
        ):
            if keys := sorted(outbox.own | counts.keys()):
                total = CounterMetricFamily(f"arcp_hook_{name}", meaning, labels=labels)
                for key in keys:
                    total.add_metric(hooks.split(key), counts[key])
                yield total
        if self._owed is not None:
            meaning = "Calls of hooks that the store holds, from all nodes."
            owed = GaugeMetricFamily("arcp_hook_calls_owed", meaning, labels=labels)
            for key in sorted(outbox.known | self._owed.keys()):
                owed.add_metric(hooks.split(key), self._owed.get(key, 0))
            yield owed

    def _gauges(self) -> Iterator[tuple[str, str, float]]:
        parts = self._node.parts
        slots, basics = parts.slots, parts.basics
        statuses = [job.row.status for job in parts.jobs.all() if not job.over]
        yield "jobs_running", "Jobs running here.", statuses.count("running")
        yield "jobs_input_required", "Jobs waiting for an answer.", statuses.count("input_required")
        yield "slots", "The max_running setting.", slots.count
        yield "slots_used", "Slots that jobs hold.", slots.used
        yield "sessions", "Sessions connected.", parts.roster.clients
        yield "draining", "1 while the node takes no new work.", slots.draining
        store_up = self._waiting is not None and basics.journal.failure is None
        yield "store_up", "1 while the store answers and takes commits.", store_up
        yield "credentials_unrevoked", "Credentials whose revocation failed.", parts.stats.unrevoked
        if self._waiting is not None:
            length, oldest, unloaded = self._waiting
            wait = 0 if oldest is None else max(0, basics.clock.now() - oldest)
            here, wait_here = slots.waiting()
            yield "jobs_queued", "Jobs that wait for a slot, in the store or here.", length + here
            yield "queue_wait_seconds", "The longest wait of a queued job.", max(wait, wait_here)
            yield "jobs_unloaded", "Durable jobs that wait in the store.", unloaded
