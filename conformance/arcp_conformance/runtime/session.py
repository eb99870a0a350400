"""The client's side of a v1 session, in raw frames."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from arcp_conformance import __version__
from arcp_conformance.check import Failure, Skip, linger, require
from arcp_conformance.frames import SEQUENCED, TERMINAL, Frame, Json, present, timestamp, ulid
from arcp_conformance.wire import Wire

# Long enough that a job is still running when a check ends, which cancels it.
LONG_SLEEP = {"seconds": 60}
LONG_TICKER = {"n": 1200, "delay": 0.05}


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

    def needs_grant(self, lease: Json) -> None:
        """A runtime may grant less than was asked, and then a check would prove nothing."""
        granted = self.accepted.get("payload.lease") or {}
        for namespace, patterns in lease.items():
            if namespace != "cost.budget" and not set(patterns) <= set(granted.get(namespace, [])):
                raise Skip(f"the runtime did not grant {namespace} {patterns}")

    async def logged(self, count: int) -> None:
        expected = f"{count} log events of the running job"
        await self._wire.until(expected, lambda: len(self.logs) >= count or self.terminals)
        if len(self.logs) < count:
            raise Failure(expected, str(self.terminals[0]))

    async def end(self) -> Frame:
        await self._wire.until("the job's job.result or job.error", lambda: self.terminals)
        return self.terminals[0]

    async def value(self) -> Any:
        end = (await self.end()).is_a("job.result")
        end.has("payload.final_status", "success")
        # The specification does not name the field, and implementations use both.
        return end.data["payload"].get("result", end.get("payload.output"))

    async def fails(self, code: str, final_status: str) -> Frame:
        end = (await self.end()).is_a("job.error")
        end.has("payload.code", code)
        end.has("payload.final_status", final_status)
        return end


class Session:
    def __init__(self, wire: Wire, token: str, features: Sequence[str]) -> None:
        self.wire = wire
        self.token = token
        self.offered = list(features)
        self.version = "1.1"
        self.id: str | None = None
        self.welcome = Frame("")
        self._jobs: list[Job] = []
        wire.auto_reply = self._pong

    def _pong(self, frame: Frame) -> Json | None:
        if frame.type != "session.ping":
            return None
        pong = {"ping_nonce": frame.get("payload.nonce"), "received_at": timestamp()}
        return self._envelope("session.pong", pong)

    def _envelope(self, type: str, payload: object, **fields: Any) -> Json:
        return present(
            arcp=self.version, id=ulid(), type=type, session_id=self.id, payload=payload, **fields
        )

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
        answer = await self.wire.take("an answer to " + type, lambda f: f.type not in SEQUENCED)
        if answer.type == "session.welcome":
            self.welcome = answer
            self.id = answer.need("session_id", str)
        return answer

    @property
    def advertised(self) -> list[str]:
        return list(self.welcome.get("payload.capabilities.features") or [])

    @property
    def agents(self) -> dict[str, Json]:
        listed = self.welcome.get("payload.capabilities.agents") or []
        entries = [agent if isinstance(agent, dict) else {"name": agent} for agent in listed]
        return {entry["name"]: entry for entry in entries}

    @property
    def sequence(self) -> list[int]:
        return [frame.need("event_seq", int) for frame in self.wire.of_type(*SEQUENCED)]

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
            of_a_child = frame.type == "job.accepted" and frame.get("payload.parent_job_id")
            return frame.type in (type, "session.error") and not of_a_child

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
        payload = present(agent=agent, input=input, **fields)
        await self.send("job.submit", payload, **envelope or {})

    async def accepted(self, agent: str, answer: Frame | None = None) -> Job:
        answer = answer or await self.reply("job.accepted")
        name = agent.partition("@")[0]
        if answer.get("payload.code") == "AGENT_NOT_AVAILABLE" and name not in self.agents:
            raise Skip(f"the runtime does not host the sample agent {name}")
        return self.follow(answer.is_a("job.accepted"))

    async def submit(
        self, agent: str, input: object, envelope: Json | None = None, **fields: Any
    ) -> Job:
        await self.request(agent, input, envelope, **fields)
        return await self.accepted(agent)

    async def run(self, agent: str, input: object, **fields: Any) -> Job:
        """Submit a job and wait for its success."""
        job = await self.submit(agent, input, **fields)
        await job.value()
        return job

    async def submit_expiring(self, agent: str, input: object, **fields: Any) -> tuple[Job, float]:
        """Submit under a lease that is about to expire. Returns the job and the seconds left."""
        seconds = 1.0
        while True:
            deadline = time.monotonic() + seconds
            constraints = {"expires_at": timestamp(seconds)}
            await self.request(agent, input, lease_constraints=constraints, **fields)
            answer = await self.reply("job.accepted")
            left = deadline - time.monotonic()
            if answer.type == "job.accepted" or left > 0:
                return await self.accepted(agent, answer), max(left, 0)
            seconds *= 2  # a slow runtime read it too late, and was right to refuse

    async def cancel(self, job_id: str) -> None:
        await self.send("job.cancel", {"reason": "conformance check"}, job_id=job_id)

    async def subscribe(self, job_id: str, **fields: Any) -> Job:
        await self.send("job.subscribe", {"job_id": job_id, **fields})
        return self.follow((await self.reply("job.subscribed")).is_a("job.subscribed"))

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
        """Give stray frames time to come, then prove by a job that the session still works."""
        await linger(seconds)
        await self.run("echo", {})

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
