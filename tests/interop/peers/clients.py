"""Models of the official TypeScript (2.0.0) and Go (1.1.0) clients. They import nothing of ours.

Where the real client would drop a frame or misread it, the model records it in `faults`.
"""

import asyncio
import base64
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.interop.peers.frames import FEATURES, has_null, now, ulid, uuid7
from tests.support.waiting import until

CODES = {
    *("INVALID_REQUEST", "UNAUTHENTICATED", "PERMISSION_DENIED", "AGENT_NOT_AVAILABLE"),
    *("AGENT_VERSION_NOT_AVAILABLE", "JOB_NOT_FOUND", "DUPLICATE_KEY", "CANCELLED", "TIMEOUT"),
    *("LEASE_EXPIRED", "LEASE_SUBSET_VIOLATION", "BUDGET_EXHAUSTED", "RESUME_WINDOW_EXPIRED"),
    *("HEARTBEAT_LOST", "INTERNAL_ERROR"),
}


class Failed(Exception):
    """Its text is the error's code."""


@dataclass(eq=False)
class Call:
    """A request, and the job that it led to."""

    id: str
    type: str
    trace_id: str | None = None
    reply: dict | None = None
    end: dict | None = None
    events: list = field(default_factory=list)

    @property
    def job_id(self):
        return self.reply["job_id"]

    def logs(self):
        return [event["body"]["message"] for event in self.events if event["kind"] == "log"]

    def chunks(self):
        return [event["body"] for event in self.events if event["kind"] == "result_chunk"]

    def data(self):
        decoders = {"utf8": str.encode, "base64": base64.b64decode}
        return b"".join(decoders[chunk["encoding"]](chunk["data"]) for chunk in self.chunks())


class ModelClient:
    result_field: str
    max_size: int
    features: tuple

    def __init__(self):
        self.faults, self.frames = [], []
        self.waiting, self.jobs, self.watched = [], {}, {}
        self.before_frame = None  # A test may send something while a frame is on its way.
        self.session_id = None
        self.last_seq = 0

    async def open(self, url):
        self.socket = await connect(url, max_size=self.max_size, proxy=None, close_timeout=1)
        self._reader = asyncio.create_task(self._read())

    async def drop(self):
        self.socket.transport.abort()
        await self._reader

    async def hello(self, token="secret", **more):
        capabilities = {"encodings": ["json"], "features": self.features}
        self.welcome = (
            await self.request(
                "session.hello",
                client={"name": "any", "version": "1"},
                auth={"scheme": "bearer", "token": token},
                capabilities=capabilities,
                **more,
            )
        ).reply

    async def send(self, type, payload, id=None, **envelope):
        frame = {"arcp": "1.1", "id": id or self.new_id(), "type": type, "payload": payload}
        if self.session_id:
            frame["session_id"] = self.session_id
        await self.socket.send(json.dumps(frame | {k: v for k, v in envelope.items() if v}))

    async def begin(self, type, trace_id=None, **payload):
        call = Call(self.new_id(), type, trace_id)
        self.waiting.append(call)
        if type == "job.subscribe":
            self.watched[payload["job_id"]] = call
        await self.send(type, payload, call.id, trace_id=trace_id)
        return call

    async def request(self, type, trace_id=None, **payload):
        call = await self.begin(type, trace_id, **payload)
        await until(lambda: call.reply or call.end or self._reader.done())
        if call.reply is None:
            raise Failed(call.end["code"] if call.end else "closed")
        return call

    async def submit(self, agent, input=None, **more):
        return await self.request("job.submit", agent=agent, input=input, **more)

    async def result(self, call):
        await until(lambda: call.end)
        if "code" in call.end:
            raise Failed(call.end["code"])
        return call.end.get(self.result_field)

    async def outcome(self, call):
        """Its result, or its error's code."""
        try:
            return await self.result(call)
        except Failed as failure:
            return str(failure)

    async def invoke(self, agent, input=None, **more):
        return await self.outcome(await self.begin("job.submit", agent=agent, input=input, **more))

    async def closed(self):
        await until(self._reader.done)

    async def _read(self):
        with suppress(ConnectionClosed):
            async for text in self.socket:
                frame = json.loads(text)
                if self.before_frame:
                    await self.before_frame(frame)
                self.frames.append(frame)
                try:
                    assert isinstance(text, str)
                    self.check(frame, frame["payload"])
                    await self._take(frame, frame["payload"])
                except (AssertionError, KeyError) as fault:
                    self.faults.append((fault, frame))
        sent = self.socket.protocol.close_sent
        if sent and sent.code == 1009 and not self.socket.protocol.close_rcvd_then_sent:
            self.faults.append("a frame was too large")

    async def _take(self, frame, payload):
        if "event_seq" in frame:
            assert frame["event_seq"] == self.last_seq + 1
            self.last_seq += 1
        match frame["type"]:
            case "session.welcome":
                self.session_id = frame["session_id"]
                self.answered("session.hello").reply = payload
            case "session.ping":
                pong = {"ping_nonce": payload["nonce"], "received_at": now(3)}
                await self.send("session.pong", pong)
            case "session.pong":
                self.answered("session.ping").reply = payload
            case "session.jobs":
                self.answered("session.list_jobs", id=payload["request_id"]).reply = payload
            case "job.subscribed":
                call = self.watched[payload["job_id"]]
                self.answered(id=call.id).reply = payload
            case "job.accepted":
                if call := self.accepted(frame):
                    call.reply, self.jobs[payload["job_id"]] = payload, call
            case "job.event":
                for calls in (self.jobs, self.watched):
                    if call := calls.get(frame["job_id"]):
                        call.events.append(payload)
            case "job.result" | "job.error" if "job_id" not in frame:
                if call := self.watched.pop(payload["details"]["job_id"], None):
                    call.end = payload
            case "job.result" | "job.error":
                if call := self.jobs.pop(frame["job_id"], None) or self.unknown_job_ended(frame):
                    call.end = payload
                if call := self.watched.pop(frame["job_id"], None):
                    call.end = payload
            case "session.error":
                self.session_error(payload)

    def answered(self, type=None, **fields):
        """Remove and return the oldest such request."""
        for call in self.waiting:
            if type in (None, call.type) and fields.items() <= vars(call).items():
                self.waiting.remove(call)
                return call
        return None

    def check_budget(self, payload):
        assert all(type(left) in (int, float) for left in payload.get("budget", {}).values())


class TypeScriptClient(ModelClient):
    """Only a submit has a handle. A program reads what it has `watched` from the frames."""

    result_field = "result"
    max_size = 100 * 2**20
    features = (*FEATURES, "model.use", "provisioned_credentials")
    farewell = "session.bye"

    def new_id(self):
        return f"msg_{ulid()}"

    def check(self, frame, payload):
        assert frame["arcp"] == "1.1"
        assert frame["session_id"]
        assert re.fullmatch("[0-9a-f]{32}", frame.get("trace_id", "0" * 32))
        assert "extensions" not in frame
        assert not has_null(frame)
        assert [earlier["id"] for earlier in self.frames].count(frame["id"]) == 1
        self.check_budget(payload)
        if frame["type"] in ("session.error", "job.error"):
            assert payload["code"] in CODES
            assert payload["message"]
            assert payload["retryable"] or payload["code"] != "INTERNAL_ERROR"
        match frame["type"]:
            case "session.welcome":
                agents = payload["capabilities"]["agents"]
                assert all(isinstance(agent, str) or "versions" in agent for agent in agents)
            case "job.accepted" | "job.subscribed":
                assert {"job_id", "lease"} <= payload.keys()
                assert type(payload.get("replayed", False)) is bool
                for credential in payload.get("credentials", ()):
                    assert credential["scheme"] == "bearer"
                    assert credential.get("constraints", {}).get("expires_at", "Z").endswith("Z")
            case "job.result":
                assert not {"result", "result_id"} <= payload.keys()
                assert payload["final_status"] == "success"
            case "job.error":
                assert payload["final_status"] in ("error", "cancelled", "timed_out")
            case "session.jobs":
                assert "next_cursor" in payload
                needed = {"job_id", "created_at", "lease", "last_event_seq"}
                assert all(needed <= job.keys() for job in payload["jobs"])

    def accepted(self, frame):
        traced = "trace_id" in frame and self.answered("job.submit", trace_id=frame["trace_id"])
        call = traced or self.answered("job.submit")
        assert not (call and "delegate_id" in frame["payload"]), "a child answered a submit"
        return call

    def unknown_job_ended(self, frame):
        return self.accepted(frame) if frame["type"] == "job.error" else None

    def session_error(self, error):
        for call in (*self.waiting, *self.jobs.values()):
            call.end = error
        self.waiting, self.jobs = [], {}


class GoClient(ModelClient):
    """It never forgets a handle, and gives a job's second acceptance to that."""

    result_field = "output"
    max_size = 2**20
    features = (*FEATURES[:4], "agent_versions", *FEATURES[4:-1])
    farewell = "session.close"

    def __init__(self):
        super().__init__()
        self._accepted = set()

    def new_id(self):
        return uuid7()

    def check(self, frame, payload):
        self.check_budget(payload)
        if frame["type"] == "session.welcome":
            assert all(isinstance(agent, dict) for agent in payload["capabilities"]["agents"])
        elif frame["type"] == "job.subscribed":
            assert type(payload["replayed"]) is bool
        elif payload.get("kind") == "result_chunk" and frame["job_id"] in self.jobs:
            earlier = self.jobs[frame["job_id"]].chunks()
            assert {chunk["encoding"] for chunk in earlier} <= {payload["body"]["encoding"]}

    def accepted(self, frame):
        assert "delegate_id" not in frame["payload"], "a child would answer a submit"
        assert frame["job_id"] not in self._accepted, "a submit would wait for ever"
        self._accepted.add(frame["job_id"])
        return self.answered("job.submit")

    def unknown_job_ended(self, frame):
        return None

    def session_error(self, error):
        call = self.answered("session.hello") or self.answered(id=error.get("request_id"))
        if call:
            call.end = error


async def resume(connect, client, seq):
    point = {"session_id": client.session_id, "resume_token": client.welcome["resume_token"]}
    again = await connect(resume=point | {"last_event_seq": seq})
    assert again.session_id == client.session_id
    return again
