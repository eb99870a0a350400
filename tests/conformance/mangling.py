"""A WebSocket proxy that breaks a good peer in one chosen way."""

import asyncio
import contextlib
import copy
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from arcp_conformance.frames import Frame, ulid
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

DELETE = object()


@dataclass
class Hop:
    """What a rule knows, and can do, as one frame passes."""

    connection: int  # counted from 1
    seen: list  # every frame so far, as it was sent, on all connections
    back: list = field(default_factory=list)  # frames to return to the sender
    hang_up: bool = False  # whether to close the connection after this frame

    def all(self, type):
        return [frame for frame in self.seen if frame.get("type") == type]

    def first(self, type, path):
        return Frame(json.dumps(self.all(type)[0])).get(path)

    def make(self, type, payload=None, **fields):
        session_id = next((f["session_id"] for f in self.seen[::-1] if "session_id" in f), None)
        head = {"arcp": "1.1", "id": ulid(), "type": type, "session_id": session_id}
        return head | {"payload": payload or {}} | fields


@dataclass
class Rule:
    """`act(frame, hop)` returns the frames to pass on in place of one that `selects`.

    `selects` is a type, an event kind or an error code. With `connection`, only there.
    """

    selects: str
    act: Callable
    connection: int | None = None

    def applies(self, frame, hop):
        payload = frame.get("payload", {})
        names = (frame.get("type"), payload.get("kind"), payload.get("code"))
        return self.selects in names and self.connection in (None, hop.connection)


HIDE_THE_END = Rule("the end of the connection", None)


def put(selects, path, value, connection=None):
    """Set a field. A callable `value` is given the old value and the hop."""

    def act(frame, hop):
        *parents, name = path.split("/")
        holder = frame
        for parent in parents:
            holder = holder[int(parent)] if parent.isdigit() else holder.setdefault(parent, {})
        if value is DELETE:
            holder.pop(name, None)
        else:
            holder[name] = value(holder.get(name), hop) if callable(value) else value
        return [frame]

    return Rule(selects, act, connection)


def drop(selects, connection=None):
    return Rule(selects, lambda frame, hop: [], connection)


def twice(selects, connection=None):
    return Rule(selects, lambda frame, hop: [frame, frame], connection)


def swap(selects, old, new, connection=None):
    """Replace text in the frame's JSON."""
    return Rule(
        selects, lambda frame, hop: [json.loads(json.dumps(frame).replace(old, new))], connection
    )


def answer(selects, type, payload=None):
    """Keep the frame from its receiver, and answer it falsely."""

    def act(frame, hop):
        hop.back.append(hop.make(type, payload, correlation_id=frame.get("id")))
        return []

    return Rule(selects, act)


def follow(selects, type, payload=None):
    """Send an invented frame after this one, about the same job."""
    return Rule(
        selects, lambda frame, hop: [frame, hop.make(type, payload, job_id=frame.get("job_id"))]
    )


def _mangle(text, rules, hop):
    frame = Frame(text).data
    if not frame:
        frame = {"type": "not an object"}
    hop.seen.append(copy.deepcopy(frame))
    if not any(rule.applies(frame, hop) for rule in rules):
        return [text]
    frames = [frame]
    for rule in rules:
        frames = [
            out
            for one in frames
            for out in (rule.act(one, hop) if rule.applies(one, hop) else [one])
        ]
    return [json.dumps(frame) for frame in frames]


@contextlib.asynccontextmanager
async def mangling_proxy(url, rules):
    """Yields a URL that leads to `url` through these rules."""
    seen, connections = [], []

    async def pump(source, sink, number):
        with contextlib.suppress(ConnectionClosed):
            async for text in source:
                hop = Hop(number, seen)
                for frame in _mangle(text, rules, hop):
                    with contextlib.suppress(ConnectionClosed):  # the other pump passes it on
                        await sink.send(frame)
                for frame in hop.back:
                    await source.send(json.dumps(frame))
                if hop.hang_up:
                    await sink.close()
        if HIDE_THE_END in rules:
            return
        if source.close_code == 1006:
            sink.transport.abort()
        else:
            await sink.close()

    async def bridge(near):
        connections.append(near)
        number = len(connections)
        with contextlib.suppress(OSError):
            async with connect(url, max_size=None, proxy=None, compression=None) as far:
                await asyncio.gather(pump(near, far, number), pump(far, near, number))

    async with serve(bridge, "127.0.0.1", 0, max_size=None, compression=None) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp"
