"""The hello that a client sends, and the terms that the welcome makes of it."""

from contextlib import suppress
from typing import Any

import msgspec

from arcp.client.compat import spellings
from arcp.client.terms import Terms
from arcp.values import AgentInfo
from arcp.version import __version__
from arcp.wire import features, profiles
from arcp.wire import messages as m
from arcp.wire.dialects import Dialect

MAX_FRAME_SIZE = 128 * 1024 * 1024
_SHORTEST_HEARTBEAT, _LONGEST_HEARTBEAT = 0.1, 86400


def hello(dialect: Dialect, token: str, resume: m.Resume | None) -> m.Hello:
    return m.Hello(
        client=m.Software("arcp", __version__),
        auth=m.Auth("bearer", token),
        capabilities=m.Capabilities(
            encodings=["json"], features=list(dialect.features), max_frame_size=MAX_FRAME_SIZE
        ),
        resume=resume,
    )


def agree(hello: m.Hello, welcome: m.Welcome, frame: m.Frame, hello_id: str) -> Terms:
    ours = hello.capabilities or m.Capabilities()
    theirs = welcome.capabilities or m.Capabilities()
    agreed = frozenset(ours.features or ()).intersection(theirs.features or ())
    interval = welcome.heartbeat_interval_sec if features.HEARTBEAT in agreed else None
    return Terms(
        features=agreed,
        agents=[agent for agent in map(_agent, theirs.agents or ()) if agent],
        max_frame_size=theirs.max_frame_size or m.ASSUMED_FRAME_SIZE,
        heartbeat=_heartbeat(interval),
        resume_token=welcome.resume_token,
        store_id=welcome.store_id if features.DURABLE_KEYS in agreed else None,
        principal=welcome.principal if features.TEAMS in agreed else None,
        positions=features.POSITIONS in agreed,
        profile=profiles.of_runtime(frame.id, welcome, frame.timestamp, hello_id),
    )


def _heartbeat(interval: float | None) -> float | None:
    """A runtime that wants to hear from us more often pings, and gets its pong."""
    if not interval or interval <= 0:
        return None
    return min(max(interval, _SHORTEST_HEARTBEAT), _LONGEST_HEARTBEAT)


def _agent(entry: Any) -> AgentInfo | None:
    """Another runtime may mean something else by `needs`, which must not hide its agent."""
    fields = spellings.agent_fields(entry)
    no_needs: dict[str, Any] = {"needs": {}, "needs_by_version": {}}
    for tried in (fields, fields | no_needs):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(tried, AgentInfo)
    return None
