"""The runtime under test, and the bench on which one check talks to it."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, Self

from arcp_conformance.check import Catalogue, Crowded, Failure, Skip, Unusable
from arcp_conformance.frames import FEATURES
from arcp_conformance.link import ChildLink, WebSocketLink
from arcp_conformance.runtime.rfc1_session import ENDS, Rfc1Session
from arcp_conformance.runtime.samples import NO_WORK
from arcp_conformance.runtime.session import Session
from arcp_conformance.transcript import Transcript
from arcp_conformance.wire import Wire

# Heartbeats and acknowledgements put duties on the client, so only their own checks offer them.
_USUAL_FEATURES = tuple(name for name in FEATURES if name not in ("heartbeat", "ack"))

# A child process has this long to start the first time. Later ones start side by side, so they
# have some times as long as that one took.
_LONGEST_START = 60.0
_SLOWER_STARTS = 10


class RuntimeTarget:
    """A URL, or a command to start for each connection. Entering it learns what it speaks."""

    def __init__(
        self,
        address: str | Sequence[str],
        token: str | None,
        other_token: str | None,
        timeout: float,
    ) -> None:
        self._address = address
        self.stdio = not isinstance(address, str)
        self.token = token
        self.other_token = other_token
        self.timeout = timeout
        self._to_start = _LONGEST_START if self.stdio else 0
        self.name = "(unnamed)"
        self.v1_refusal: str | None = None
        self._trials: dict[object, asyncio.Task[str | None]] = {}

    @property
    def patience(self) -> float:
        return self.timeout + self._to_start

    async def dial(self, name: str, transcript: Transcript) -> Wire:
        if isinstance(self._address, str):
            socket = await WebSocketLink.dial(self._address, self.timeout)
            return Wire(socket, name, transcript, self.timeout)
        child = await ChildLink.spawn(self._address)
        return Wire(child, name, transcript, self.timeout, self._to_start)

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
        if self.other_token and not self.stdio and not self.v1_refusal:
            await self._try_other_token(self.other_token)
        return self

    async def _try_other_token(self, token: str) -> None:
        """A mistyped one would fail the checks of isolation."""
        with contextlib.suppress(Failure):
            async with self.fixture(Transcript()) as bench:
                session = await bench.connect()
                session.token = token
                answer = await session.greet(session.hello())
            if answer.get("payload.code") == "UNAUTHENTICATED":
                raise Unusable(f"the runtime refuses --other-token: {answer}")

    async def __aexit__(self, *exception: object) -> None:
        for trial in self._trials.values():
            trial.cancel()
        await asyncio.gather(*self._trials.values(), return_exceptions=True)

    async def _once(
        self, key: object, trial: Callable[[], Coroutine[Any, Any, str | None]]
    ) -> str | None:
        if key not in self._trials:
            self._trials[key] = asyncio.create_task(trial())
        try:
            return await asyncio.shield(self._trials[key])
        except Crowded:
            self._trials.pop(key, None)  # It has shown nothing, so the next check tries again.
            raise

    async def rfc1_refusal(self) -> str | None:
        """The older dialect is not advertised anywhere: only trying it tells."""
        return await self._once("rfc1", lambda: self._probe(rfc1=True))

    async def _probe(self, *, rfc1: bool) -> str | None:
        bench, started = Bench(self, Transcript()), time.monotonic()
        try:
            if rfc1:
                answer = await (await bench.rfc1_wire()).open(bench.token)
                answer.is_a("session.accepted")
            else:
                answer = (await bench.session()).welcome
            took = time.monotonic() - started
        except (Failure, Crowded) as failure:
            return f"{failure}" + "".join(wire.last_words() for wire in bench.wires)
        finally:
            await bench.clear()
        if not rfc1 or self.v1_refusal:
            self._to_start = min(self._to_start, math.ceil(_SLOWER_STARTS * took))
            name = answer.get("payload.runtime.name") or answer.get("payload.runtime.kind")
            self.name = f"{name} {answer.get('payload.runtime.version')}"
        return None

    async def needs_agent(self, name: str, *, rfc1: bool = False) -> None:
        """A welcome need not list the agents, so only running one tells that it is missing."""
        code = await self._once((name, rfc1), lambda: self._try_agent(name, rfc1=rfc1))
        if code in ("AGENT_NOT_AVAILABLE", "NOT_FOUND", "UNIMPLEMENTED"):
            raise Skip(f"the runtime does not host the sample agent {name}")

    async def _try_agent(self, name: str, *, rfc1: bool) -> str | None:
        """The code of the error that running it leads to, if any."""
        async with self.fixture(Transcript()) as bench:
            try:
                if rfc1:
                    older = await bench.rfc1_session()
                    request = await older.send("tool.invoke", {"tool": name, "arguments": NO_WORK})
                    end = await older.answer(request, *ENDS)
                else:
                    session = await bench.session()
                    await session.send("job.submit", {"agent": name, "input": NO_WORK})
                    end = await session.reply("job.accepted")
                    if end.type == "job.accepted":
                        end = await session.follow(end).end()
            except Failure:
                return None  # The check that asked will meet this fault, and report it.
        return str(end.get("payload.code"))


class Bench:
    """Opens the connections of one check, and skips the check when it cannot be staged."""

    def __init__(self, target: RuntimeTarget, transcript: Transcript) -> None:
        self._target = target
        self._transcript = transcript
        self._sessions: list[Session] = []
        self.wires: list[Wire] = []
        self.token = target.token or "none"

    async def wire(self) -> Wire:
        self.wires.append(await self._target.dial(f"#{len(self.wires) + 1}", self._transcript))
        return self.wires[-1]

    async def connect(self, features: Sequence[str] = _USUAL_FEATURES) -> Session:
        """A connection that has not said hello."""
        if self._target.v1_refusal:
            raise Skip(f"the runtime does not speak v1: {self._target.v1_refusal}")
        wire = await self.wire()
        self._sessions.append(Session(wire, self.token, features, self._target.needs_agent))
        return self._sessions[-1]

    async def session(
        self, *needs: str, token: str | None = None, offers: Sequence[str] = ()
    ) -> Session:
        """A welcomed session that has negotiated these features, and has offered some more."""
        session = await self.connect(list(dict.fromkeys([*_USUAL_FEATURES, *needs, *offers])))
        session.token = token or self.token
        await session.open()
        for feature in needs:
            if feature not in session.advertised:
                raise Skip(f"the runtime does not advertise {feature}")
        return session

    async def session_with_only(self, *features: str) -> Session:
        session = await self.connect(features)
        await session.open()
        return session

    async def first_of_several(self, *needs: str) -> Session:
        """A session, for a check that goes on to connect to the same runtime again."""
        self.needs_listener()
        return await self.session(*needs)

    async def pair(self, *needs: str) -> tuple[Session, Session]:
        return await self.first_of_several(*needs), await self.session(*needs)

    async def stranger(self, *needs: str, offers: Sequence[str] = ()) -> Session:
        """A session of the second principal."""
        self.needs_listener()
        if not self._target.other_token:
            raise Skip("it needs a second principal: give --other-token")
        return await self.session(*needs, token=self._target.other_token, offers=offers)

    async def strangers(self, *needs: str) -> tuple[Session, Session]:
        """Sessions of two principals."""
        return await self.first_of_several(*needs), await self.stranger(*needs)

    async def rfc1_wire(self) -> Rfc1Session:
        needs_agent = functools.partial(self._target.needs_agent, rfc1=True)
        return Rfc1Session(await self.wire(), needs_agent)

    async def rfc1_connect(self) -> Rfc1Session:
        if await self._target.rfc1_refusal():
            raise Skip("the runtime does not speak RFC-0001")
        return await self.rfc1_wire()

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

    def needs_network(self) -> None:
        if self._target.stdio:
            raise Skip("a stdio runtime may trust the process that started it")

    def needs_token(self) -> None:
        if not self._target.token:
            raise Skip("it needs a runtime that asks for a token: give --token")

    def short_timer(self, session: Session, field: str, times: int = 1) -> float:
        """The timer that the welcome announces, if a check can afford to sit it out."""
        seconds = session.welcome.get(f"payload.{field}")
        longest = self._target.timeout / times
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
