"""A model of the official Ruby runtime (1.0.0), faults included. It imports nothing from `arcp`."""

import asyncio
import json
import secrets
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from websockets.asyncio.server import broadcast, serve
from websockets.exceptions import ConnectionClosed

from tests.interop.peers.frames import FEATURES, now, uuid7

AGENTS = ("echo", "ticker", "late", "fail", "gated", "words", "authorize")


class Refusal(Exception):
    def __init__(self, code):
        self.body = {"code": code, "message": "refused", "retryable": False}


def whole_seconds():
    return now(0).replace(".", "")


def frame_of(type, session_id, payload, **envelope):
    own = {"arcp": "1.1", "id": uuid7(), "type": type, "session_id": session_id}
    return own | {"payload": payload} | envelope


@dataclass(eq=False)
class Link:
    socket: object
    session_id: str | None = None

    def write(self, frame):
        broadcast([self.socket], json.dumps(frame))

    def send(self, type, payload, **envelope):
        self.write(frame_of(type, self.session_id, payload, **envelope))


@dataclass(eq=False)
class Job:
    session_id: str
    request: dict
    id: str = field(default_factory=lambda: f"job_{uuid7()}")
    status: str = "running"
    lease: dict | None = None
    links: list = field(default_factory=list)  # A link gets each frame as often as it is here.
    log: list = field(default_factory=list)


class RubyRuntime:
    """An agent runs at once until it waits, so its first frames come before `job.accepted`."""

    def __init__(self):
        self.received, self.jobs = [], {}
        self.holds_closes = False  # It has not noticed that its links died.
        self.after_resume = lambda: None
        self._unnoticed = []
        self._tokens, self._keys, self._gates = {}, {}, defaultdict(list)
        self._seqs, self._floors, self._logs = defaultdict(int), defaultdict(int), defaultdict(list)

    @asynccontextmanager
    async def serve(self):
        async with serve(self._converse, "127.0.0.1", 0, max_size=None, close_timeout=1) as server:
            self.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp"
            yield self

    def of_type(self, type):
        return [frame for frame in self.received if frame["type"] == type]

    def release(self, gate):
        for job, steps in self._gates.pop(gate):
            self._run(job, steps)

    def forget_sessions(self):
        self._tokens.clear()

    def notice_closes(self):
        while self._unnoticed:
            self._detach(self._unnoticed.pop())

    # Sessions

    async def _converse(self, socket):
        link = Link(socket)
        with suppress(ConnectionClosed):
            async for text in socket:
                self.received.append(frame := json.loads(text))
                if not isinstance(frame.get("session_id"), str) or frame["type"] == "session.bye":
                    break
                if link.session_id is not None:
                    self._dispatch(link, frame)
                    continue
                try:
                    self._greet(link, frame)
                except Refusal as refusal:
                    link.write(frame_of("session.error", frame["session_id"], refusal.body))
                    break
        if self.holds_closes:
            self._unnoticed.append(link.session_id)
        else:
            self._detach(link.session_id)

    def _detach(self, session_id):
        for job in self.jobs.values():
            job.links = [link for link in job.links if link.session_id != session_id]

    def _greet(self, link, frame):
        hello, id, replay = frame["payload"], frame["session_id"], []
        if hello["auth"]["token"] != "secret":
            raise Refusal("UNAUTHENTICATED")
        if token := hello.get("resume", {}).get("token"):
            id, after = self._tokens.pop(token, None), hello["resume"]["last_event_seq"]
            if id is None or after < self._floors[id]:
                raise Refusal("RESUME_WINDOW_EXPIRED")
            # Only events have numbers, so every job's end comes again.
            replay = [one for one in self._logs[id] if one.get("event_seq", after + 1) > after]
            for job in self.jobs.values():
                job.links = [link if one.session_id == id else one for one in job.links]
        link.session_id, token = id, secrets.token_urlsafe(24)
        self._tokens[token] = id
        offered = hello["capabilities"]["features"]
        capabilities = {
            "features": [name for name in (*FEATURES, "model.use") if name in offered],
            "encodings": ["json"],
            "agents": [{"name": name, "versions": ["1"], "default": "1"} for name in AGENTS],
        }
        software = {"runtime_name": "any", "runtime_version": "1.0.0"}
        terms = {"heartbeat_interval_sec": 30, "resume_token": token, "resume_window_sec": 300}
        link.send("session.welcome", software | terms | {"capabilities": capabilities})
        for one in replay:
            link.write(one)
        if replay:
            self.after_resume()

    def _dispatch(self, link, frame):
        handler = getattr(self, "_on_" + frame["type"].replace(".", "_"), None)
        try:
            if handler is not None:
                handler(link, frame["payload"], {"reply_to": frame["id"]})
        except (Refusal, KeyError) as error:
            body = (error if isinstance(error, Refusal) else Refusal("INVALID_REQUEST")).body
            body["reply_to"] = frame["id"]
            if job_id := frame.get("job_id"):
                ended = {"job_id": job_id, "final_status": "error"}
                link.send("job.error", body | ended, job_id=job_id)
            else:
                link.send("session.error", body)

    def _on_session_ping(self, link, ping, reply):
        link.send("session.pong", {"ping_nonce": ping["nonce"], "received_at": whole_seconds()})

    def _on_session_ack(self, link, ack, reply):
        self._floors[link.session_id] = ack["last_processed_seq"]

    def _on_session_list_jobs(self, link, request, reply):
        statuses = request.get("filter", {}).get("status")
        jobs = [job for job in self.jobs.values() if not statuses or job.status in statuses]
        link.send("session.jobs", reply | {"jobs": list(map(self._summary, jobs))})

    def _summary(self, job):
        summary = {"job_id": job.id, "agent": job.request["agent"], "status": job.status}
        lease = job.lease or {}
        if "expires_at" in lease:
            summary["lease_expires_at"] = lease["expires_at"]
        if "cost.budget" in lease:
            summary["budget_remaining"] = dict(one.split(":") for one in lease["cost.budget"])
        return summary

    # Jobs

    def _on_job_submit(self, link, request, reply):
        if request["agent"] not in AGENTS:
            raise Refusal("AGENT_NOT_AVAILABLE")
        key = request.get("idempotency_key")
        if (job := self._keys.get(key)) is None:
            job = Job(link.session_id, request, lease=self._lease(request), links=[link])
            self.jobs[job.id] = self._keys[key or job.id] = job
            self._run(job, self._agent(job, request["agent"], request.get("input")))
        elif job.request != request:
            raise Refusal("DUPLICATE_KEY")
        accepted = {"job_id": job.id, "agent": request["agent"], "accepted_at": whole_seconds()}
        lease = {"lease": job.lease} if job.lease else {}
        credential = {
            "id": "cred_1",
            "scheme": "bearer",
            "value": "key",
            "endpoint": "https://a.test",
        }
        accepted["credentials"] = [credential]
        link.send("job.accepted", accepted | lease | reply, job_id=job.id)

    def _lease(self, request):
        asked, constraints = request.get("lease_request"), request.get("lease_constraints")
        if asked is None and constraints is None:
            return None
        lease = {"id": "lse_1", "capabilities": [], "issued_at": whole_seconds()}
        for name in ("capabilities", "cost.budget", "model.use"):
            if name in (asked or ()):
                lease[name] = asked[name]
        if "cost.budget" in lease:
            last = dict(one.split(":") for one in lease["cost.budget"])
            lease["cost.budget"] = [f"{name}:{float(amount)}" for name, amount in last.items()]
        return lease | (constraints or {})

    def _on_job_cancel(self, link, request, reply):
        if (job := self.jobs.get(request["job_id"])) is None:
            raise Refusal("JOB_NOT_FOUND")
        if job.status == "running":
            self._publish(job, "job.cancelled", {"job_id": job.id})
            self._end(job, "cancelled", Refusal("CANCELLED").body)

    def _on_job_subscribe(self, link, request, reply):
        job = self.jobs.get(request["job_id"])
        if job is None or job.status != "running":
            raise Refusal("PERMISSION_DENIED")
        job.links.append(link)
        for frame in job.log if request.get("history") else ():
            link.write(frame)
        state = {"job_id": job.id, "current_status": job.status, "lease": job.lease}
        rest = {"parent_job_id": None, "trace_id": None, "subscribed_from": 0, "replayed": True}
        link.send("job.subscribed", state | rest | reply, job_id=job.id)

    def _on_job_unsubscribe(self, link, request, reply):
        job = self.jobs[request["job_id"]]
        job.links = [one for one in job.links if one.session_id != link.session_id]

    def _publish(self, job, type, payload, **envelope):
        """A subscriber gets the submitter's own frame, with that session's id and number."""
        frame = frame_of(type, job.session_id, payload, job_id=job.id, **envelope)
        job.log.append(frame)
        self._logs[job.session_id].append(frame)
        for link in job.links:
            link.write(frame)

    def _emit(self, job, kind, **body):
        self._seqs[job.session_id] += 1
        seq = self._seqs[job.session_id]
        self._publish(job, "job.event", {"kind": kind, "body": body}, event_seq=seq)

    def _end(self, job, status, fields):
        job.status, type = status, "job.result" if status == "success" else "job.error"
        self._publish(job, type, {"job_id": job.id, "final_status": status} | fields)
        job.links = []

    def _run(self, job, steps):
        if job.status != "running":
            return
        try:
            gate = next(steps)
        except StopIteration as end:
            self._end(job, "success", end.value)
        except Refusal as refusal:
            self._end(job, "error", refusal.body)
        else:
            if gate is None:
                asyncio.get_running_loop().call_soon(self._run, job, steps)
            else:
                self._gates[gate].append((job, steps))

    def _agent(self, job, name, input):
        """It yields a gate to wait at, or `None` to let others run."""
        if name == "ticker":
            for index in range(input):
                self._emit(job, "log", level="info", message=f"tick {index}")
        elif name == "late":
            yield None
            self._emit(job, "log", level="info", message=str(input))
        elif name == "gated":
            for gate in input:
                self._emit(job, "log", level="info", message=gate)
                yield gate
        elif name == "fail":
            raise Refusal("INTERNAL_ERROR")
        elif name == "authorize" and job.lease and input not in job.lease["capabilities"]:
            raise Refusal("PERMISSION_DENIED")
        elif name == "words":
            for index, word in enumerate(input["words"]):
                chunk = {"result_id": "res_1", "chunk_seq": index, "data": word}
                self._emit(job, "result_chunk", **chunk, encoding="utf8", more=True)
            return {"result_id": "res_1", "result_size": input["size"]}
        return {} if input is None else {"result": input}
