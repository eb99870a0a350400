"""The runtime under test, and the bench on which one check talks to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Self

from arcp_conformance.check import Catalogue, Failure, Skip, Unusable
from arcp_conformance.frames import FEATURES, Frame
from arcp_conformance.link import ChildLink, Link, WebSocketLink
from arcp_conformance.runtime.rfc1_session import Rfc1Session
from arcp_conformance.runtime.session import Session
from arcp_conformance.transcript import Transcript
from arcp_conformance.wire import Wire

# Heartbeats and acknowledgements put duties on the client, so only their own checks offer them.
_USUAL_FEATURES = tuple(name for name in FEATURES if name not in ("heartbeat", "ack"))


class RuntimeTarget:
    """A URL, or a command to start for each connection. Entering it learns what it speaks."""

    def __init__(
        self,
        address: str | Sequence[str],
        token: str | None,
        other_token: str | None,
        patience: float,
    ) -> None:
        self._address = address
        self.stdio = not isinstance(address, str)
        self.token = token
        self.other_token = other_token
        self.patience = patience
        self.name = "(unnamed)"
        self.v1_refusal: str | None = None
        self._rfc1_probe: asyncio.Task[str | None] | None = None

    async def dial(self) -> Link:
        if isinstance(self._address, str):
            return await WebSocketLink.dial(self._address, self.patience)
        return await ChildLink.spawn(self._address)

    @contextlib.asynccontextmanager
    async def fixture(self, transcript: Transcript) -> AsyncIterator["Bench"]:
        bench = Bench(self, transcript)
        try:
            yield bench
        finally:
            await bench.clear()

    async def __aenter__(self) -> Self:
        self.v1_refusal = await self._probe(rfc1=False)
        if self.v1_refusal and await self.rfc1_refusal():
            raise Unusable(f"no session with the runtime: {self.v1_refusal}")
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._rfc1_probe:
            self._rfc1_probe.cancel()
            await asyncio.wait([self._rfc1_probe])

    async def rfc1_refusal(self) -> str | None:
        """The older dialect is not advertised anywhere: only trying it tells."""
        self._rfc1_probe = self._rfc1_probe or asyncio.create_task(self._probe(rfc1=True))
        return await asyncio.shield(self._rfc1_probe)

    async def _probe(self, *, rfc1: bool) -> str | None:
        bench = Bench(self, Transcript())
        try:
            if rfc1:
                answer = await Rfc1Session(await bench.wire()).open(bench.token)
                answer.is_a("session.accepted")
            else:
                answer = (await bench.session()).welcome
        except Failure as failure:
            return f"{failure}" + "".join(wire.last_words() for wire in bench.wires)
        finally:
            await bench.clear()
        name = answer.get("payload.runtime.name") or answer.get("payload.runtime.kind")
        self.name = f"{name} {answer.get('payload.runtime.version')}"
        return None


class Bench:
    """Opens the connections of one check, and skips the check when it cannot be staged."""

    def __init__(self, target: RuntimeTarget, transcript: Transcript) -> None:
        self._target = target
        self._transcript = transcript
        self._sessions: list[Session] = []
        self.wires: list[Wire] = []
        self.token = target.token or "none"

    async def wire(self) -> Wire:
        link, name = await self._target.dial(), f"#{len(self.wires) + 1}"
        self.wires.append(Wire(link, name, self._transcript, self._target.patience))
        return self.wires[-1]

    async def connect(self, features: Sequence[str] = _USUAL_FEATURES) -> Session:
        """A connection that has not said hello."""
        if self._target.v1_refusal:
            raise Skip(f"the runtime does not speak v1: {self._target.v1_refusal}")
        self._sessions.append(Session(await self.wire(), self.token, features))
        return self._sessions[-1]

    async def session(self, *needs: str, token: str | None = None) -> Session:
        """A welcomed session that has negotiated these features."""
        session = await self.connect(list(dict.fromkeys([*_USUAL_FEATURES, *needs])))
        session.token = token or self.token
        (await session.greet(session.hello())).is_a("session.welcome")
        for feature in needs:
            if feature not in session.advertised:
                raise Skip(f"the runtime does not advertise {feature}")
        return session

    async def featureless_session(self) -> Session:
        session = await self.connect(features=())
        (await session.greet(session.hello())).is_a("session.welcome")
        return session

    async def first_of_several(self, *needs: str) -> Session:
        """A session, for a check that goes on to connect to the same runtime again."""
        self.needs_listener()
        return await self.session(*needs)

    async def pair(self, *needs: str) -> tuple[Session, Session]:
        return await self.first_of_several(*needs), await self.session(*needs)

    async def strangers(self, *needs: str) -> tuple[Session, Session]:
        """Sessions of two principals."""
        self.needs_listener()
        if not self._target.other_token:
            raise Skip("it needs a second principal: give --other-token")
        return await self.session(*needs), await self.session(
            *needs, token=self._target.other_token
        )

    async def try_resume(self, old: Session, after: int, **changes: str) -> tuple[Session, Frame]:
        session = await self.connect(old.offered)
        hello = session.hello(resume=old.resume_block(after) | changes)
        return session, await session.greet(hello)

    async def resume(self, old: Session, after: int) -> Session:
        session, answer = await self.try_resume(old, after)
        answer.is_a("session.welcome").has("session_id", old.id)
        return session

    async def rfc1_connect(self) -> Rfc1Session:
        if refusal := await self._target.rfc1_refusal():
            raise Skip(f"the runtime does not speak RFC-0001: {refusal}")
        return Rfc1Session(await self.wire())

    async def rfc1_session(self, *needs: str) -> Rfc1Session:
        session = await self.rfc1_connect()
        (await session.open(self.token)).is_a("session.accepted")
        for capability in needs:
            if session.accepted.get(f"payload.capabilities.{capability}") is not True:
                raise Skip(f"the runtime does not advertise {capability}")
        return session

    def needs_listener(self) -> None:
        if self._target.stdio:
            raise Skip("it needs a second connection, and a stdio runtime has only one")

    def needs_token(self) -> None:
        if not self._target.token:
            raise Skip("it needs a runtime that asks for a token: give --token")

    def short_timer(self, session: Session, field: str, times: int = 1) -> float:
        """The timer that the welcome announces, if a check can afford to sit it out."""
        seconds = session.welcome.get(f"payload.{field}")
        longest = self._target.patience / times
        if not isinstance(seconds, int | float) or not 0 < seconds <= longest:
            raise Skip(f"{field} is {seconds}: set it to {longest:g} or less, or raise --timeout")
        return seconds

    async def clear(self) -> None:
        try:
            for session in self._sessions:
                await session.leave()
        finally:
            await asyncio.gather(*(wire.close() for wire in self.wires))
        for wire in self.wires:
            wire.note_stderr()


check = Catalogue[Bench]()
