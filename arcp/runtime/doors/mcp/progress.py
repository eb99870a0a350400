"""A job's progress and text as one request's progress notifications."""

import math
import time
from collections.abc import Iterable
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from arcp import events
from arcp.runtime.doors.mcp.results import JOB_ID
from arcp.runtime.doors.mcp.story import Story

SAID = "arcp/said"

_NUDGE = 1e-6
_HIGHEST = 1e200
_LONGEST_MESSAGE = 400
_SAID_AT_ONCE = 16 * 1024
_QUIET = 15.0  # Clients give up on a call that shows no progress, most of them after a minute.


class Progress:
    """MCP's number must rise with each notification, also when only the message is new.

    It follows from the log alone, so it goes on rising in the next request of a round trip.
    """

    def __init__(self, context: ServerRequestContext[Any], story: Story, told: int) -> None:
        """An earlier request has told of the log up to the position `told`."""
        self._context = context
        self._token = (context.meta or {}).get("progress_token")
        self._story = story
        self._told = told
        self._base = self._done = 0.0
        self._done_at = self._at = 0
        self._total: float | None = None
        self._message = ""
        self._sent, self._sent_at = -1.0, time.monotonic()
        self._said = 0  # The caller has this many characters, and `_unsaid` follows them.
        self._unsaid: list[str] | None = None

    @property
    def has_sent(self) -> bool:
        return self._sent >= 0

    async def tell(self, news: Iterable[tuple[int, events.Event]]) -> None:
        """Text that comes together goes out together."""
        for position, event in news if self._token is not None else ():
            is_new = position > self._told
            if isinstance(event, events.Text | events.Rewind):
                self._at = position
                self._add_text(event, is_new)
            elif isinstance(event, events.Progress | events.Status):
                await self._send_text()
                self._at = position
                if isinstance(event, events.Progress):
                    self._advance(event)
                if is_new:
                    await self.note(event.message or getattr(event, "phase", ""))
        await self._send_text()
        if time.monotonic() - self._sent_at > _QUIET:
            await self._send()

    async def note(self, message: str) -> None:
        self._message = message[:_LONGEST_MESSAGE]
        await self._send()

    def _advance(self, event: events.Progress) -> None:
        current = _bounded(event.current)
        if self._base + current < self._done:  # The agent counts something else now.
            self._base = self._done + _NUDGE * (self._at - self._done_at)
        if self._base + current > self._done:
            self._done, self._done_at = self._base + current, self._at
        self._total = None if event.total is None else self._base + _bounded(event.total)

    def _add_text(self, event: events.Text | events.Rewind, is_new: bool) -> None:
        if isinstance(event, events.Rewind):
            unsaid = "".join(self._unsaid or ())[: max(0, event.keep - self._said)]
            self._said, self._unsaid = min(self._said, event.keep), [unsaid] if is_new else None
        elif is_new:
            self._unsaid = self._unsaid or []
            self._unsaid.append(event.text)
        else:
            self._said += len(event.text)

    async def _send_text(self) -> None:
        """A client shows one message in place of the last, so each is the end of all the text."""
        if self._unsaid is None:
            return
        text, self._unsaid = "".join(self._unsaid), None
        self._message = self._story.said.last(_LONGEST_MESSAGE)
        for start in range(0, len(text) or 1, _SAID_AT_ONCE):
            piece = text[start : start + _SAID_AT_ONCE]
            await self._send({SAID: {"keep": self._said, "text": piece}})
            self._said += len(piece)

    async def _send(self, meta: dict[str, Any] | None = None) -> None:
        if self._token is None:
            return
        value = self._done + _NUDGE * (self._at - self._done_at)
        self._sent = max(value, math.nextafter(self._sent, math.inf))
        self._sent_at = time.monotonic()
        params = types.ProgressNotificationParams(
            progress_token=self._token,
            progress=self._sent,
            total=None if self._total is None else max(self._total, self._sent),
            message=self._message or None,
            _meta={JOB_ID: self._story.job_id, **(meta or {})},
        )
        notification = types.ProgressNotification(params=params)
        await self._context.session.send_notification(notification, self._context.request_id)


def _bounded(number: float) -> float:
    return float(min(max(number, 0), _HIGHEST))
