"""The runtime's side of one connection, played frame by frame."""

from collections.abc import Sequence
from typing import Any

from arcp_conformance import __version__
from arcp_conformance.frames import SEQUENCED, Frame, Json, present, timestamp, ulid
from arcp_conformance.wire import Wire


class Script:
    """Speaks v1.1. Unless `plain`, it adds the fields that some clients cannot do without."""

    def __init__(self, wire: Wire, *, plain: bool = False) -> None:
        self.wire = wire
        self.id = f"sess_{ulid()}"
        self.hello = Frame("")
        self.resume_token = ""
        self.event_seq = 0
        self.extra_fields: Json = {}
        self._plain = plain

    def _lenient(self, **fields: Any) -> Json:
        return {} if self._plain else fields

    def _flat(self, **fields: Any) -> Json:
        """More of them, which only a client with `client_name` in its hello wants.

        Ruby's has it. Without these, every check would fail for the reason of one.
        """
        return self._lenient(**fields) if self.hello.get("payload.client_name") else {}

    @property
    def only_v1_0(self) -> bool:
        return bool(self.hello.get("arcp") == "1")

    async def send(self, type: str, payload: Json, **fields: Any) -> None:
        if type in SEQUENCED:
            self.event_seq += 1
            fields["event_seq"] = self.event_seq
        version = self.hello.get("arcp") or "1.1"
        head = {"arcp": version, "id": ulid(), "type": type, "session_id": self.id}
        await self.wire.send(present(**head, **fields, **self.extra_fields, payload=payload))

    async def welcome(self, features: Sequence[str], heartbeat: int = 30) -> None:
        self.resume_token = f"rt_{ulid()}{ulid()}"
        versioned = {"name": "echo", "versions": ["1"], "default": "1"}
        agents = ["echo" if self.only_v1_0 else versioned]
        payload = {
            "runtime": {"name": "arcp-conformance", "version": __version__},
            "resume_token": self.resume_token,
            "resume_window_sec": 600,
            "heartbeat_interval_sec": heartbeat,
            "capabilities": {"encodings": ["json"], "features": features, "agents": agents},
        }
        await self.send(
            "session.welcome", payload | self._lenient(session_id=self.id, accepted_at=timestamp())
        )

    def offers(self, feature: str) -> bool:
        return feature in (self.hello.get("payload.capabilities.features") or [])

    async def accept(self, submit: Frame, job_id: str | None = None, **fields: Any) -> str:
        job_id = job_id or f"job_{ulid()}"
        payload = {"job_id": job_id, "agent": "echo@1", "lease": {}, "accepted_at": timestamp()}
        payload |= self._lenient(request_id=submit.get("id")) | fields
        payload |= self._flat(reply_to=submit.get("id"), lease={"id": f"lse_{ulid()}"})
        await self.send("job.accepted", payload, job_id=job_id, trace_id=submit.get("trace_id"))
        return job_id

    async def refuse(self, request: Frame, code: str) -> None:
        error = {"code": code, "message": "refused by the script", "retryable": False}
        error |= self._lenient(request_id=request.get("id"))
        await self.send("session.error", error | self._flat(reply_to=request.get("id")))

    async def event(self, job_id: str, kind: str, body: Json) -> None:
        await self.send("job.event", {"kind": kind, "ts": timestamp(), "body": body}, job_id=job_id)

    async def log(self, job_id: str, *messages: str) -> None:
        for message in messages:
            await self.event(job_id, "log", {"level": "info", "message": message})

    async def succeed(self, job_id: str, value: object = None, **fields: Any) -> None:
        # Neither text names the field of an inline result, and clients read one or the other.
        payload = {"final_status": "success", "result": value, "output": value, **fields}
        payload |= self._lenient(completed_at=timestamp()) | self._flat(job_id=job_id)
        await self.send("job.result", present(**payload), job_id=job_id)

    async def fail(
        self, job_id: str, code: str, final_status: str = "error", retryable: bool = False
    ) -> None:
        payload = {"final_status": final_status, "code": code, "message": "failed by the script"}
        error = payload | {"retryable": retryable} | self._lenient(completed_at=timestamp())
        await self.send("job.error", error | self._flat(job_id=job_id), job_id=job_id)


class Rfc1Script:
    """Speaks the older dialect."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.id = f"sess_{ulid()}"

    async def answer(self, request: Frame, type: str, payload: Json, **fields: Any) -> None:
        head = {"arcp": "1.0", "id": f"msg_{ulid()}", "timestamp": timestamp(), "type": type}
        routing = {"session_id": self.id, "correlation_id": request.get("id"), **fields}
        await self.wire.send(head | routing | {"payload": payload})

    async def welcome(self, opening: Frame) -> None:
        payload = {
            "session_id": self.id,
            "runtime": {"kind": "arcp-conformance", "version": __version__},
            "capabilities": {"streaming": True, "durable_jobs": True, "artifacts": True},
        }
        await self.answer(opening, "session.accepted", payload)
