"""The client under test, and the stage on which one check plays a runtime to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Self

from arcp_conformance.check import Catalogue, Failure, Skip, Unusable, linger, same
from arcp_conformance.client.driver import Call, call
from arcp_conformance.client.listener import listen
from arcp_conformance.client.script import Rfc1Script, Script
from arcp_conformance.frames import FEATURES, Frame, Json
from arcp_conformance.link import Link
from arcp_conformance.transcript import Transcript
from arcp_conformance.wire import Wire

TOKEN = "conformance-token"
_CLOSE_GRACE = 2.0
# Several drivers start at once, and how long that takes says nothing of the client's rules.
_START_LIMIT = 60.0


class ClientTarget:
    """Drivers for the client. One that is in good order after a check serves the next."""

    def __init__(
        self, start_driver: Callable[[], Awaitable[Link]], stdio: bool, patience: float
    ) -> None:
        self._start_driver = start_driver
        self.stdio = stdio
        self.patience = patience
        self.name = "(unnamed)"
        self._idle: list[Wire] = []

    async def __aenter__(self) -> Self:
        try:
            self._idle.append(await self._new_driver(Transcript()))
        except (Failure, Skip) as failure:
            raise Unusable(f"the driver does not work: {failure}") from None
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.gather(*(driver.close() for driver in self._idle))

    async def _new_driver(self, transcript: Transcript) -> Wire:
        driver = Wire(await self._start_driver(), "driver", transcript, self.patience, _START_LIMIT)
        try:
            self.name = str(await (await call(driver, "name")).value())
        except BaseException as error:
            await driver.close()
            if isinstance(error, Failure):
                raise Failure(error.expected, error.came + driver.last_words()) from None
            raise
        return driver

    @contextlib.asynccontextmanager
    async def fixture(self, transcript: Transcript) -> AsyncIterator["Stage"]:
        driver = self._idle.pop() if self._idle else await self._new_driver(transcript)
        driver.transcript = transcript
        stage = Stage(driver, self.stdio)
        reusable = False
        try:
            async with listen(self.stdio, stage.admit) as stage.address:
                try:
                    yield stage
                finally:
                    reusable = await stage.clear()
        finally:
            driver.note_stderr()
            if reusable:
                self._idle.append(driver)
            else:
                await driver.close()


class Stage:
    def __init__(self, driver: Wire, stdio: bool) -> None:
        self.driver = driver
        self.stdio = stdio
        self.address: Json = {}
        self._wires: list[Wire] = []
        self._arrivals: asyncio.Queue[Wire] = asyncio.Queue()
        self._stuck = False

    def admit(self, link: Link) -> None:
        name = f"#{len(self._wires) + 1}"
        self._wires.append(Wire(link, name, self.driver.transcript, self.driver.patience))
        self._arrivals.put_nowait(self._wires[-1])

    async def call(self, op: str, **arguments: Any) -> Call:
        return await call(self.driver, op, **arguments)

    async def arrival(self, expected: str) -> Wire:
        try:
            return await asyncio.wait_for(self._arrivals.get(), self.driver.patience)
        except TimeoutError:
            raise Failure(expected, f"no connection in {self.driver.patience:g} s") from None

    async def effect(self, started: Call, effect: Awaitable[Any], may_raise: bool = False) -> Any:
        """What a call leads to. If it raises first: None when it may, else a failure."""
        waiting, over = asyncio.ensure_future(effect), asyncio.create_task(started.outcome())
        try:
            await asyncio.wait([waiting, over], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done() and over.result().get("error") is not None:
                return None if may_raise else await started.value()
            return await waiting
        finally:
            waiting.cancel()
            over.cancel()
            await asyncio.gather(waiting, over, return_exceptions=True)

    async def request(
        self, wire: Wire, op: str, sends: str, **arguments: Any
    ) -> tuple[Call, Frame]:
        """Start an operation and wait for the frame that the client sends for it."""
        started = await self.call(op, **arguments)
        return started, await self.effect(started, wire.take_type(sends))

    async def dial(self, dialect: str = "v1", reconnect: bool = False) -> tuple[Call, Wire, Frame]:
        """Have the client connect. Returns the call, the connection and its first frame."""
        if reconnect and self.stdio:
            raise Skip("it needs a second connection, and stdio has only one")
        started = await self.call(
            "connect", **self.address, token=TOKEN, dialect=dialect, reconnect=reconnect
        )
        wire = await self.effect(started, self.arrival("the client to connect"))
        return started, wire, await wire.take_first("the client's first frame")

    async def session(
        self,
        *needs: str,
        features: Sequence[str] = FEATURES,
        plain: bool = False,
        reconnect: bool = False,
        extra_fields: Json | None = None,
        heartbeat: int = 30,
    ) -> Script:
        """A welcomed session, with a client that offers the features in `needs`."""
        connecting, wire, hello = await self.dial(reconnect=reconnect)
        script = Script(wire, plain=plain)
        script.hello, script.extra_fields = hello.is_a("session.hello"), extra_fields or {}
        await script.welcome(features, heartbeat)
        await connecting.value()
        for feature in needs:
            if not script.offers(feature):
                raise Skip(f"the client does not advertise {feature}")
        return script

    async def rfc1_session(self) -> Rfc1Script:
        connecting, wire, opening = await self.dial("rfc1")
        script = Rfc1Script(wire)
        await script.welcome(opening.is_a("session.open"))
        await connecting.value()
        return script

    async def submit(
        self, script: Script | Rfc1Script, input: object = None, **arguments: Any
    ) -> tuple[Call, Frame]:
        sends = "job.submit" if isinstance(script, Script) else "tool.invoke"
        return await self.request(
            script.wire, "submit", sends, agent="echo", input=input or {}, **arguments
        )

    async def job(self, script: Script, **acceptance: Any) -> str:
        """An accepted job, whose handle the client holds."""
        submitting, submit = await self.submit(script)
        job_id = await script.accept(submit, **acceptance)
        same("the job id that submit returns", await submitting.value(), job_id)
        return job_id

    async def result(self, job_id: str) -> Any:
        return await (await self.call("result", job_id=job_id)).value()

    async def logs(self, job_id: str) -> Any:
        return await (await self.call("logs", job_id=job_id)).value()

    async def round_trip(self, script: Script) -> None:
        """Prove by a whole job that the session works, and has read all that went before."""
        job_id = await self.job(script)
        await script.succeed(job_id, {"round": "trip"})
        same("the result", await self.result(job_id), {"round": "trip"})

    async def catch_up(self) -> None:
        """Let the client act on what it has been sent. The call shows that it is not stalled."""
        await (await self.call("name")).outcome()
        await linger(0.2)

    async def leave(self) -> None:
        """End the session on both sides. A close that hangs breaks no check's rule."""
        await asyncio.gather(*(wire.close() for wire in self._wires))
        try:
            await asyncio.wait_for((await self.call("close")).outcome(), _CLOSE_GRACE)
        except (Failure, Skip, TimeoutError):
            self._stuck = True

    async def clear(self) -> bool:
        """End the check's connections. Returns whether the driver can be used again."""
        try:
            await self.leave()
        finally:
            await asyncio.gather(*(wire.close() for wire in self._wires))  # it may have redialled
        return not self._stuck


check = Catalogue[Stage]()
