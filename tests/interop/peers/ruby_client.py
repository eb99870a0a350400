"""A model of the official Ruby client (1.0.0), faults included. It imports nothing from `arcp`."""

import asyncio
import json
import re
from collections import defaultdict
from contextlib import suppress

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.interop.peers.frames import FEATURES, uuid7

TIMEOUT = 20

# A missing field raises in the real client. In an event's body, that ends its reader for good.
_BODY_FIELDS = {
    "log": ("level", "message"),
    "thought": ("text",),
    "progress": ("current",),
    "status": ("phase",),
    "metric": ("name", "value"),
    "tool_call": ("call_id", "tool"),
    "tool_result": ("call_id",),
    "delegate": ("child_job_id", "agent"),
    "result_chunk": ("result_id", "chunk_seq", "data", "encoding", "more"),
}


class Failed(Exception):
    pass


def fetch(fields, *names):
    return [fields[name] for name in names]


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inner), default=0) if isinstance(value, dict | list) else 0


class RubyClient:
    """It matches a reply only by `reply_to`, and ignores any error that has none."""

    def __init__(self):
        self.frames = []
        self._pending, self._submitted = {}, set()
        self._streams = defaultdict(asyncio.Queue)
        self._ends, self._ended = {}, defaultdict(asyncio.Event)
        self._reader = None

    async def open(self, url, token="secret", **hello):
        self._socket = await connect(url, subprotocols=["arcp.v1"], max_size=None, proxy=None)
        self.session_id = f"ses_{uuid7()}"
        features = [*FEATURES, "model.use", "provisioned_credentials"]
        hello |= {
            "client_name": "any",
            "client_version": "1.0.0",
            "auth": {"scheme": "bearer", "token": token},
            "capabilities": {"features": features, "encodings": ["json"]},
        }
        await self.send("session.hello", hello)
        frame = self._parse(await asyncio.wait_for(self._socket.recv(), TIMEOUT))
        if frame["type"] == "session.error":
            raise Failed(frame["payload"]["code"])
        self.session_id, self.welcome = frame["session_id"], frame["payload"]
        self._reader = asyncio.create_task(self._read())

    async def close(self):
        """Raises whatever has ended the reader."""
        with suppress(ConnectionClosed):
            await self.send("session.bye", {})
        await self._socket.close()
        if self._reader is not None:
            await self._reader

    async def send(self, type, payload, id=None, **envelope):
        frame = {"arcp": "1.1", "id": id or uuid7(), "type": type, "session_id": self.session_id}
        await self._socket.send(json.dumps(frame | {"payload": payload} | envelope))

    async def submit(self, agent, input=None, **options):
        given = {} if input is None else {"input": input}
        accepted = await self._request("job.submit", {"agent": agent} | given | options)
        self._submitted.add(fetch(accepted, "job_id", "agent")[0])
        if "lease" in accepted:
            fetch(accepted["lease"], "id")
        for credential in accepted.get("credentials", ()):
            fetch(credential, "id", "scheme", "value", "endpoint")
        return accepted

    async def list_jobs(self, **filter):
        return (await self._request("session.list_jobs", {"filter": filter}))["jobs"]

    async def cancel(self, job_id):
        await self.send("job.cancel", {"job_id": job_id}, job_id=job_id)

    async def subscribe(self, job_id, history=False, **options):
        """It does not wait for the reply."""
        if job_id not in self._submitted:
            request = {"job_id": job_id, "history": history} | options
            await self.send("job.subscribe", request, job_id=job_id)

    async def next_event(self, job_id):
        return await asyncio.wait_for(self._streams[job_id].get(), TIMEOUT)

    async def events(self, job_id):
        found = []
        while event := await self.next_event(job_id):
            found.append(event)
        return found

    async def result(self, job_id):
        await asyncio.wait_for(self._ended[job_id].wait(), TIMEOUT)
        end = self._ends[job_id]
        fetch(end["payload"], "job_id", "final_status")
        if end["type"] == "job.error":
            raise Failed(end["payload"]["code"])
        return end["payload"].get("result")

    async def _request(self, type, payload):
        id = uuid7()
        self._pending[id] = waiter = asyncio.get_running_loop().create_future()
        await self.send(type, payload, id)
        reply = await asyncio.wait_for(waiter, TIMEOUT)
        if reply["type"].endswith(".error"):
            raise Failed(reply["payload"]["code"])
        return reply["payload"]

    def _parse(self, text):
        self.frames.append(frame := json.loads(text))
        assert depth_of(frame) <= 100
        assert frame["arcp"] == "1.1"
        assert isinstance(frame["session_id"], str)
        assert re.fullmatch("[0-9a-f]{32}", frame.get("trace_id", "0" * 32))
        fetch(frame, "id")
        return frame

    async def _read(self):
        with suppress(ConnectionClosed):
            async for text in self._socket:
                frame = self._parse(text)
                payload, job_id = frame["payload"], frame.get("job_id")
                if waiter := self._pending.pop(payload.get("reply_to"), None):
                    waiter.set_result(frame)
                if frame["type"] == "job.event":
                    fetch(payload["body"], *_BODY_FIELDS.get(payload["kind"], ()))
                    self._streams[job_id].put_nowait(payload)
                elif frame["type"] in ("job.result", "job.error"):
                    self._ends[job_id] = frame
                    self._ended[job_id].set()
                    self._streams[job_id].put_nowait(None)
                elif frame["type"] == "session.ping":
                    nonce, time = fetch(payload, "nonce", "sent_at")
                    await self.send("session.pong", {"ping_nonce": nonce, "received_at": time})
