"""The suite's end of the driver contract: JSON lines to a program that wraps the client."""

from typing import Any

from arcp_conformance.check import Failure, Skip, require, show
from arcp_conformance.frames import Frame, ulid
from arcp_conformance.wire import Wire


class Call:
    """One operation that the client has been asked to perform."""

    def __init__(self, wire: Wire, op: str) -> None:
        self._wire = wire
        self.op = op
        self.id = ulid()

    @property
    def reply(self) -> Frame | None:
        return next((frame for frame in self._wire.frames if frame.get("id") == self.id), None)

    async def outcome(self) -> Frame:
        await self._wire.until(f"the client's {self.op} to return or raise", lambda: self.reply)
        assert self.reply is not None
        if self.reply.get("unsupported"):
            raise Skip(f"the client does not support this {self.op}")
        return self.reply

    async def value(self) -> Any:
        reply = await self.outcome()
        if reply.get("error") is not None:
            raise Failure(f"{self.op} to succeed", f"the error {show(reply.get('error'))}")
        return reply.get("value")

    async def raises(self, code: str | None = None) -> Frame:
        reply = await self.outcome()
        raised = reply.get("error") is not None
        require(raised, f"{self.op} to raise", f"the value {show(reply.get('value'))}")
        if code is not None:
            came = reply.get("error")
            require(reply.get("error.code") == code, f"{self.op} to raise {code}", came)
        return reply


async def call(wire: Wire, op: str, **arguments: Any) -> Call:
    started = Call(wire, op)
    await wire.send({"id": started.id, "op": op, **arguments})
    return started
