"""The client's side of a v1 session, in raw frames."""

import asyncio
import base64
import binascii
import contextlib
import json
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from arcp_conformance import __version__
from arcp_conformance.check import Crowded, Failure, Skip, linger, require
from arcp_conformance.frames import SEQUENCED, TERMINAL, Frame, Json, present, timestamp, ulid
from arcp_conformance.runtime.samples import NO_WORK, SAMPLE_AGENTS, NeedsAgent
from arcp_conformance.wire import Wire


def amounts(budget: Sequence[str] | None) -> dict[str, float]:
    """The patterns of a `cost.budget`, by currency."""
    parts = (pattern.partition(":") for pattern in budget or ())
    return {currency: float(amount) for currency, _, amount in parts}


def _is_numbered(frame: Frame) -> bool:
    """The texts let other messages take an event_seq too, and some runtimes' job.cancelled does."""
    about_a_job = frame.type.startswith("job.") and frame.get("event_seq")
    return frame.type in SEQUENCED or bool(about_a_job)


def _is_of_a_child(frame: Frame) -> bool:
    return frame.type == "job.accepted" and bool(frame.get("payload.parent_job_id"))


def _decode(chunk: Frame) -> bytes:
    data, encoding = chunk.need("payload.body.data", str), chunk.get("payload.body.encoding")
    require(encoding in ("utf8", "base64"), "the encoding utf8 or base64", encoding)
    try:
        return data.encode() if encoding == "utf8" else base64.b64decode(data, validate=True)
    except binascii.Error as error:
        raise Failure("valid base64", str(error)) from None


class Job:
    """One job as one session sees it."""

    def __init__(self, wire: Wire, opened_by: Frame) -> None:
        self._wire = wire
        self.accepted = opened_by
        self.id = opened_by.need("payload.job_id", str)

    @property
    def frames(self) -> list[Frame]:
        return [frame for frame in self._wire.of_type(*SEQUENCED) if frame.job_id == self.id]

    @property
    def terminals(self) -> list[Frame]:
        return [frame for frame in self.frames if frame.type in TERMINAL]

    def events(self, kind: str) -> list[Frame]:
        return [frame for frame in self.frames if frame.kind == kind]

    @property
    def logs(self) -> list[str]:
        return [event.need("payload.body.message", str) for event in self.events("log")]

    @property
    def streamed(self) -> bytes:
        return b"".join(_decode(chunk) for chunk in self.events("result_chunk"))

    def needs_grant(self, lease: Json) -> None:
        """A runtime may grant less than was asked, and then a check would prove nothing."""
        granted = self.accepted.get("payload.lease") or {}
        for namespace, patterns in lease.items():
            if namespace == "cost.budget":
                whole = amounts(patterns) == amounts(granted.get(namespace))
            else:
                whole = set(patterns) <= set(granted.get(namespace, []))
            if not whole:
                raise Skip(f"the runtime did not grant {namespace} {patterns}")

    def require_lease_within(self, asked: Json) -> None:
        """For a request without wildcards, which no other pattern can narrow."""
        granted = self.accepted.need("payload.lease", dict)
        within = all(set(granted[name]) <= set(asked.get(name, [])) for name in granted)
        require(within, f"a lease within {asked}", granted)

    async def logged(self, count: int) -> None:
        expected = f"{count} log events of the running job"
        await self._wire.until(expected, lambda: len(self.logs) >= count or self.terminals)
        if len(self.logs) < count:
            raise Failure(expected, str(self.terminals[0]))

    async def end(self) -> Frame:
        await self._wire.until("the job's job.result or job.error", lambda: self.terminals)
        return self.terminals[0]

    async def value(self) -> Any:
        """The agent's value, which a runtime may choose to stream as JSON."""
        inline = await self.inline_value()
        if inline is None and self.streamed:
            with contextlib.suppress(ValueError):
                return json.loads(self.streamed)
        return inline

    async def inline_value(self) -> Any:
        end = (await self.end()).is_a("job.result")
        end.has("payload.final_status", "success")
        # The specification does not name the field, and implementations use both.
        return end.data["payload"].get("result", end.get("payload.output"))

    async def error_code(self) -> str | None:
        """The code with which the job ends, if it fails."""
        end = await self.end()
        return end.need("payload.code", str) if end.type == "job.error" else None

    async def fails(self, code: str, final_status: str) -> Frame:
        end = (await self.end()).is_a("job.error")
        end.has("payload.code", code)
        end.has("payload.final_status", final_status)
        return end


class Session:
    def __init__(
        self, wire: Wire, token: str, features: Sequence[str], needs_agent: NeedsAgent
    ) -> None:
        self.wire = wire
        self.token = token
        self.offered = list(features)
        self.version = "1.1"
        self.id: str | None = None
        self.welcome = Frame("")
        self._jobs: list[Job] = []
        self._needs_agent = needs_agent
        wire.auto_reply = self._pong

    def _pong(self, frame: Frame) -> Json | None:
        if frame.type != "session.ping":
            return None
        pong = {"ping_nonce": frame.get("payload.nonce"), "received_at": timestamp()}
        return self._envelope("session.pong", pong)

    def _envelope(self, type: str, payload: object, **fields: Any) -> Json:
        head = present(arcp=self.version, id=ulid(), type=type, session_id=self.id)
        return head | present(payload=payload, **fields)

    async def send(self, type: str, payload: object, **fields: Any) -> str:
        """Send a message and return its id."""
        message = self._envelope(type, payload, **fields)
        await self.wire.send(message)
        return str(message["id"])

    def hello(self, **changes: Any) -> Json:
        payload = {
            "client": {"name": "arcp-conformance", "version": __version__},
            "auth": {"scheme": "bearer", "token": self.token},
            "capabilities": {"encodings": ["json"], "features": self.offered},
        }
        return present(**payload | changes)

    async def greet(self, payload: Json, type: str = "session.hello", **fields: Any) -> Frame:
        """Open with this message, and return the runtime's answer, good or bad."""
        await self.send(type, payload, **fields)
        # v1.0 §6.3 lists a resume's replay before its welcome.
        answer = await self.wire.take("an answer to " + type, lambda f: not _is_numbered(f))
        if answer.type == "session.welcome":
            self.welcome = answer
            self.id = answer.need("session_id", str)
        return answer

    async def open(self) -> None:
        answer = await self.greet(self.hello())
        # v1.1 §14 recommends a cap on sessions, and names no code for it.
        if answer.get("payload.code") not in (None, "UNAUTHENTICATED", "INVALID_REQUEST"):
            raise Crowded(f"the runtime has no room for a session: {answer}")
        answer.is_a("session.welcome")

    @property
    def advertised(self) -> list[str]:
        return list(self.welcome.get("payload.capabilities.features") or [])

    @property
    def agents(self) -> dict[str, Json]:
        listed = self.welcome.get("payload.capabilities.agents") or []
        entries = [agent if isinstance(agent, dict) else {"name": agent} for agent in listed]
        return {entry["name"]: entry for entry in entries}

    async def needs_agent(self, agent: str) -> None:
        name = agent.partition("@")[0]
        if name in SAMPLE_AGENTS and name not in self.agents:
            await self._needs_agent(name)

    @property
    def sequence(self) -> list[int]:
        return [frame.need("event_seq", int) for frame in self.wire.frames if _is_numbered(frame)]

    def require_sequence(self, after: int | None = None) -> None:
        """Each event_seq on this connection is one more than the last, starting past `after`."""
        for last, number in pairwise(self.sequence if after is None else [after, *self.sequence]):
            require(number == last + 1, "event_seq to rise by one", f"{number} after {last}")

    def resume_block(self, last_event_seq: int) -> Json:
        token = self.welcome.need("payload.resume_token", str)
        return {"session_id": self.id, "resume_token": token, "last_event_seq": last_event_seq}

    def follow(self, opened_by: Frame) -> Job:
        """The job that a job.accepted or job.subscribed names, as seen on this connection."""
        job = Job(self.wire, opened_by)
        if opened_by.type == "job.accepted":
            self._jobs.append(job)
        return job

    async def reply(self, type: str) -> Frame:
        """The answer to the oldest open request: that type, or any of the forms of refusal."""

        def answers(frame: Frame) -> bool:
            if frame.type == "job.error":
                known = self.wire.of_type("job.accepted", "job.subscribed")
                ends_a_job = frame.job_id in {opener.job_id for opener in known}
                return not ends_a_job or frame.get("payload.code") == "DUPLICATE_KEY"
            # v1.1 names the codes of a refusal, but not its type.
            return (frame.type == type or frame.type.endswith("error")) and not _is_of_a_child(
                frame
            )

        return await self.wire.take(f"{type} or a refusal", answers)

    async def refused(self, code: str, instead_of: str = "job.accepted") -> Frame:
        answer = await self.reply(instead_of)
        if answer.type == "job.accepted":  # some runtimes accept, then fail the job
            answer = await self.follow(answer).end()
        require(answer.get("payload.code") == code, f"the error {code}", str(answer))
        return answer

    async def request(
        self, agent: str, input: object, envelope: Json | None = None, **fields: Any
    ) -> None:
        await self.needs_agent(agent)
        payload = present(agent=agent, input=input, **fields)
        await self.send("job.submit", payload, **envelope or {})

    async def accepted(self) -> Job:
        return self.follow((await self.reply("job.accepted")).is_a("job.accepted"))

    async def submit(
        self, agent: str, input: object, envelope: Json | None = None, **fields: Any
    ) -> Job:
        await self.request(agent, input, envelope, **fields)
        return await self.accepted()

    async def submit_past_refusals(self, agent: str, input: object) -> Job:
        """Submit, when an earlier request may yet get an error that is not this one's answer."""
        await self.request(agent, input)

        def accepts(frame: Frame) -> bool:
            if frame.type != "job.accepted" or _is_of_a_child(frame):
                return False
            # A runtime may show a subscriber the acceptance of the job that it watches.
            return all(frame.job_id != f.job_id for f in self.wire.of_type("job.subscribed"))

        return self.follow(await self.wire.take("job.accepted", accepts))

    async def run(self, agent: str, input: object, **fields: Any) -> Job:
        """Submit a job and wait for its success."""
        job = await self.submit(agent, input, **fields)
        await job.value()
        return job

    async def submit_expiring(
        self, agent: str, input: Callable[[float], object], **fields: Any
    ) -> tuple[Job, float]:
        """Submit under a lease that is about to expire. Returns the job and the seconds left.

        `input` is given the lease's whole length in seconds.
        """
        await self.needs_agent(agent)
        seconds = 1.0
        while True:
            deadline = time.monotonic() + seconds
            constraints = {"expires_at": timestamp(seconds)}
            await self.request(agent, input(seconds), lease_constraints=constraints, **fields)
            answer = await self.reply("job.accepted")
            left = deadline - time.monotonic()
            if answer.type == "job.accepted" or left > 0:
                return self.follow(answer.is_a("job.accepted")), max(left, 0)
            seconds *= 2  # a slow runtime read it too late, and was right to refuse

    async def cancel(self, job_id: str, **envelope: Any) -> None:
        # v1.0 has the id in the envelope. v1.1 does not say, and has a subscribe's in the payload.
        payload = {"job_id": job_id, "reason": "conformance check"}
        await self.send("job.cancel", payload, job_id=job_id, **envelope)

    async def subscribe(self, job_id: str, **fields: Any) -> Job:
        await self.send("job.subscribe", {"job_id": job_id, **fields})
        return self.follow((await self.reply("job.subscribed")).is_a("job.subscribed"))

    async def refused_subscription(self, job_id: str, **fields: Any) -> None:
        """Either code will do: only one answer for unknown and for foreign jobs hides them."""
        await self.send("job.subscribe", {"job_id": job_id, **fields})
        answer = await self.reply("job.subscribed")
        refused = answer.get("payload.code") in ("JOB_NOT_FOUND", "PERMISSION_DENIED")
        require(refused, "the error JOB_NOT_FOUND or PERMISSION_DENIED", str(answer))

    async def list_jobs(self, **fields: Any) -> Frame:
        request_id = await self.send("session.list_jobs", present(**fields))
        page = (await self.reply("session.jobs")).is_a("session.jobs")
        page.has("payload.request_id", request_id)
        return page

    async def listing(self, **fields: Any) -> list[Json]:
        """Every page's entries."""
        page = await self.list_jobs(**fields)
        entries = list(page.get("payload.jobs") or [])
        while cursor := page.get("payload.next_cursor"):
            page = await self.list_jobs(cursor=cursor, **fields)
            entries += page.get("payload.jobs") or []
        return entries

    async def settle(self, seconds: float = 0.3) -> None:
        """Give stray frames time to come, and run a job behind them to flush the stream."""
        await linger(seconds)
        agent = "ticker" if "ticker" in self.agents and "echo" not in self.agents else "echo"
        try:
            await (await self.submit_past_refusals(agent, NO_WORK)).end()
        except Failure:
            if not self.wire.ended:  # The texts let a runtime close after a refusal.
                raise

    async def drop(self) -> None:
        self.wire.cut()
        await self.wire.ends()
        await asyncio.sleep(0.2)  # some runtimes refuse a resume until they have seen the drop

    async def leave(self) -> None:
        """Cancel what this session left running."""
        unfinished = [] if self.wire.ended else [job for job in self._jobs if not job.terminals]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                for job in unfinished:
                    await self.cancel(job.id)
