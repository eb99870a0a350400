"""The proxy of one sandbox: its listeners, and how many connections it serves."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from functools import partial
from typing import Any

from arcp.errors import ARCPError
from arcp.runtime.agents.proxy.checks import Checks
from arcp.runtime.agents.proxy.links import Link
from arcp.runtime.agents.proxy.requests import Requests
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.limits import Limits

MOST_CONNECTIONS = 64
_WITHOUT_FILES = 0.1  # It waits this long after the system has refused it a connection.

_Serve = Callable[[Link], Coroutine[Any, Any, None]]


class Proxy:
    """It serves from now until `close`, and owns both listeners.

    `gateway` stands in for the model gateway, which has the same port on the host's loopback.
    """

    def __init__(
        self,
        job: Job,
        tasks: Tasks,
        limits: Limits,
        listener: socket.socket,
        gateway: socket.socket | None,
    ) -> None:
        self._job = job
        self._tasks = tasks
        self._checks = Checks(job, limits)
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)
        self._links: set[Link] = set()
        self._connections: set[asyncio.Task[None]] = set()
        requests = Requests(
            tasks=tasks,
            checks=self._checks,
            all_open=self._links,
            is_crowded=self._is_crowded,
            gateway_port=gateway.getsockname()[1] if gateway else None,
        )
        self._acceptors = [
            tasks.spawn(self._accept(Link(sock, self._links), serve))
            for sock, serve in ((listener, requests.serve), (gateway, requests.serve_gateway))
            if sock is not None
        ]

    @property
    def last_refusal(self) -> ARCPError | None:
        """Why the latest request was refused. None if it was allowed, even if it then failed."""
        return self._checks.last_refusal

    def close(self) -> None:
        for task in (*self._acceptors, *self._connections):
            task.cancel()
        for link in list(self._links):
            link.close()

    def _is_crowded(self) -> bool:
        """Idle connections would then keep out those that wait."""
        return len(self._connections) > MOST_CONNECTIONS // 2

    async def _accept(self, listener: Link, serve: _Serve) -> None:
        places, principal = self._job.commons.proxied, self._job.row.principal
        while True:
            try:
                await listener.readable()  # It holds no place while nobody calls.
                with ExitStack() as held:
                    await self._room.acquire()
                    held.callback(self._room.release)
                    await places.take(principal)
                    held.callback(places.give_back, principal)
                    near = Link(listener.socket.accept()[0], self._links)
                    held.callback(near.close)
                    task = self._tasks.spawn(serve(near))
                    self._connections.add(task)
                    task.add_done_callback(partial(self._ended, held.pop_all()))
            except OSError:
                await asyncio.sleep(_WITHOUT_FILES)

    def _ended(self, held: ExitStack, task: asyncio.Task[None]) -> None:
        self._connections.discard(task)
        held.close()
