"""The client's side of a session in the older dialect, RFC-0001, in raw frames."""

from typing import Any

from arcp_conformance import __version__
from arcp_conformance.check import require
from arcp_conformance.frames import Frame, Json, present, timestamp, ulid
from arcp_conformance.runtime.samples import SAMPLE_AGENTS, NeedsAgent
from arcp_conformance.wire import Wire

ENDS = ("job.completed", "job.failed", "job.cancelled", "tool.result", "tool.error", "nack")
_CAPABILITIES = dict.fromkeys(("streaming", "durable_jobs", "artifacts", "subscriptions"), True)


class Rfc1Session:
    def __init__(self, wire: Wire, needs_agent: NeedsAgent) -> None:
        self.wire = wire
        self.needs_agent = needs_agent
        self.id: str | None = None
        self.accepted = Frame("")

    def envelope(self, type: str, payload: Json, **fields: Any) -> Json:
        head = {"arcp": "1.0", "id": f"msg_{ulid()}", "timestamp": timestamp(), "type": type}
        return present(**head, session_id=self.id, payload=payload, **fields)

    async def send(self, type: str, payload: Json, **fields: Any) -> str:
        message = self.envelope(type, payload, **fields)
        await self.wire.send(message)
        return str(message["id"])

    async def open(self, token: str) -> Frame:
        """Send session.open, and return the runtime's answer, good or bad."""
        payload = {
            "auth": {"scheme": "bearer", "token": token},
            "client": {"kind": "arcp-conformance", "version": __version__},
            "capabilities": _CAPABILITIES,
        }
        await self.send("session.open", payload)
        answer = await self.wire.take_first("an answer to session.open")
        if answer.type == "session.accepted":
            self.accepted = answer
            self.id = answer.need("payload.session_id", str)
        return answer

    def answers(self, request_id: str) -> list[Frame]:
        return [frame for frame in self.wire.frames if frame.get("correlation_id") == request_id]

    async def answer(self, request_id: str, *types: str) -> Frame:
        """The request's next answer; with `types`, its next of those."""
        return await self.wire.take(
            f"{' or '.join(types) or 'an answer'} with the request's id as correlation_id",
            lambda f: f.get("correlation_id") == request_id and (not types or f.type in types),
        )

    async def ask(self, type: str, payload: Json) -> Frame:
        return await self.answer(await self.send(type, payload))

    async def invoke(self, tool: str, arguments: object, **fields: Any) -> str:
        if tool in SAMPLE_AGENTS:
            await self.needs_agent(tool)
        return await self.send("tool.invoke", {"tool": tool, "arguments": arguments}, **fields)

    async def value(self, request_id: str) -> Any:
        end = await self.answer(request_id, *ENDS)
        return end.is_a("job.completed", "tool.result").get("payload.value")

    async def error(self, request_id: str) -> Frame:
        end = (await self.answer(request_id, *ENDS)).is_a("job.failed", "tool.error", "nack")
        require(end.need("payload.code", str), "an error code", str(end))
        end.need("payload.message", str)
        return end
