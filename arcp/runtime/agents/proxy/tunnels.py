"""Bytes passed both ways unread."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from arcp.errors import ARCPError
from arcp.runtime.agents.proxy.links import Link, race
from arcp.runtime.core.tasks import Tasks


def unchecked() -> None:
    """The model gateway makes its own checks."""


async def splice(
    tasks: Tasks, near: Link, far: Link, early: bytes = b"", check: Callable[[], None] = unchecked
) -> None:
    """`early` was read from `near` already. `check` comes before any bytes pass, and may raise."""
    ended: set[Link] = set()

    async def pump(source: Link, sink: Link, first: bytes) -> None:
        data = first or await source.receive()
        while data:
            check()
            try:
                await sink.send(data)
            except OSError:  # What it sent before it went is still to be passed on.
                break
            data = await source.receive()
        sink.end_sending()
        ended.add(source)
        if sink not in ended:
            await sink.fall_silent()

    with suppress(ARCPError, OSError):
        await race(tasks, partial(pump, near, far, early), partial(pump, far, near, b""))
    for source, sink in ((near, far), (far, near)):
        if source not in ended:
            sink.reset()
