"""Models of the official TypeScript (2.0.0) and Go (1.1.0) runtimes, faults included.

They import nothing from `arcp`. Their agents are those of `official_host.py`.
"""

import asyncio
import base64
import json
import re
import secrets
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from websockets.asyncio.server import broadcast, serve
from websockets.exceptions import ConnectionClosed
from websockets.protocol import State

from tests.interop.peers.frames import FEATURES, has_null, now, ulid, uuid7

AGENTS = ("echo", "ticker", "fail", "sleep", "blob", "gated", "stepper", "release")


class Refusal(Exception):
    def __init__(self, code, message="refused", retryable=True):
        retryable = retryable and code == "INTERNAL_ERROR"
        self.body = {"code": code, "message": message, "retryable": retryable}


@dataclass(eq=False)
class Session:
    socket: object
    id: str | None = None
    token: str = ""
    seq: int = 0
    sent: int = 0
    sent_bytes: int = 0
    resumed: bool = False
    log: list = field(default_factory=list)


@dataclass(eq=False)
class Job:
    id: str
    owner: Session
    agent: str
    trace_id: str
    task: asyncio.Task | None = None
    subscribers: list = field(default_factory=list)


class ModelRuntime:
    """What the two have in common. `received` and `dropped` are for the tests to read."""

    max_size: int
    close_code = 1000
    heartbeat = 30
    result_field: str

    def __init__(self, features=FEATURES):
        self.features = list(features)
        self.received, self.dropped = [], []
        self.sessions, self.jobs, self.keys = {}, {}, {}
        self.gates = defaultdict(lambda: asyncio.Semaphore(0))

    @asynccontextmanager
    async def serve(self):
        options = {"max_size": self.max_size, "process_request": self.route, "close_timeout": 1}
        async with serve(self._converse, "127.0.0.1", 0, **options) as server:
            self.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp"
            yield self
        tasks = [job.task for job in self.jobs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def route(self, connection, request):
        return None

    def of_type(self, type):
        return [frame for frame in self.received if frame["type"] == type]

    # Frames

    async def _converse(self, socket):
        session = Session(socket)
        with suppress(ConnectionClosed):
            async for text in socket:
                if (frame := self.parse(session, text)) is None:
                    self.dropped.append(text)
                    continue
                self.received.append(frame)
                try:
                    if session.id is None:
                        session = self.greet(session, frame["payload"])
                    else:
                        self.dispatch(session, frame)
                except Refusal as refusal:
                    self.refuse(session, frame, refusal.body)
        session.socket = None

    def dispatch(self, session, frame):
        handler = getattr(self, "on_" + frame["type"].replace(".", "_"), None)
        if handler is None:
            raise Refusal("INVALID_REQUEST", f"unknown type {frame['type']}")
        handler(session, frame, frame["payload"])

    def send(self, session, type, payload, *, numbered=False, **envelope):
        frame = {"arcp": "1.1", "id": self.new_id(), "type": type, "payload": payload, **envelope}
        if session.id:
            frame["session_id"] = session.id
        if numbered:
            frame["event_seq"] = session.seq = session.seq + 1
            session.log.append(frame)
        self.write(session, frame)

    def write(self, session, frame):
        if session.socket is not None:
            broadcast([session.socket], json.dumps(frame))

    def hang_up(self, session, code=None):
        if session.socket is not None and session.socket.state is State.OPEN:
            session.socket.protocol.send_close(code or self.close_code)
            session.socket.send_data()
        session.socket = None

    # Sessions

    def greet(self, session, hello):
        if hello["auth"]["token"] != "secret":
            raise Refusal("UNAUTHENTICATED")
        replay = []
        if resume := hello.get("resume"):
            session = self.resume(session, self.sessions.get(resume["session_id"]), resume)
            replay = [f for f in session.log if f["event_seq"] > resume["last_event_seq"]]
        session.id, session.token = session.id or f"sess_{ulid()}", self.new_token()
        self.sessions[session.id] = session
        offered = hello["capabilities"]["features"]
        welcome = {
            "runtime": {"name": "any", "version": "1"},
            "resume_token": session.token,
            "resume_window_sec": 600,
            "heartbeat_interval_sec": self.heartbeat,
            "capabilities": {
                "encodings": ["json"],
                "features": [name for name in self.features if name in offered],
                "agents": [self.describe_agent(name) for name in AGENTS],
            },
        }
        self.send(session, "session.welcome", welcome)
        for frame in replay:
            self.write(session, frame)
        return session

    def on_session_ping(self, session, frame, ping):
        self.send(session, "session.pong", {"ping_nonce": ping["nonce"], "received_at": self.now()})

    def on_session_pong(self, session, frame, pong):
        pass

    def on_session_list_jobs(self, session, frame, request):
        statuses = request.get("filter", {}).get("status", ["running"])
        jobs = [self.list_entry(job) for job in self.jobs.values() if "running" in statuses]
        self.send(
            session, "session.jobs", self.tidy(request_id=frame["id"], jobs=jobs, next_cursor=None)
        )

    def list_entry(self, job):
        return self.tidy(
            job_id=job.id,
            agent=job.agent,
            status="running",
            created_at=self.now(),
            trace_id=job.trace_id,
            lease={},
            parent_job_id=None,
            last_event_seq=0,
        )

    # Jobs

    def on_job_submit(self, session, frame, submit):
        name, _, version = submit["agent"].partition("@")
        if name not in AGENTS:
            raise Refusal("AGENT_NOT_AVAILABLE")
        if version:
            raise Refusal("AGENT_VERSION_NOT_AVAILABLE")
        key = submit.get("idempotency_key")
        first, accepted = self.keys.get(key, (submit, None))
        if first != submit:
            raise Refusal("DUPLICATE_KEY")
        if accepted is None:
            job = Job(f"job_{ulid()}", session, name, frame.get("trace_id", secrets.token_hex(16)))
            lease = submit.get("lease_request", {})
            accepted = self.tidy(
                job_id=job.id,
                agent=name,
                lease=lease,
                accepted_at=self.now(),
                trace_id=job.trace_id,
            )
            if amounts := [amount.split(":") for amount in lease.get("cost.budget", ())]:
                accepted["budget"] = {currency: float(amount) for currency, amount in amounts}
            if key is not None:
                self.keys[key] = submit, accepted
            self.jobs[job.id] = job
            job.task = asyncio.create_task(self._run(job, submit))
        ids = {name: accepted[name] for name in ("job_id", "trace_id")}
        self.send(session, "job.accepted", accepted, **ids)

    async def _run(self, job, submit):
        def failure(status, code):
            return {"final_status": status, **Refusal(code, "the job failed").body}

        try:
            async with asyncio.timeout(submit.get("max_runtime_sec")):
                end = {"final_status": "success", **await self.act(job, submit["input"])}
        except asyncio.CancelledError:
            end = failure("cancelled", "CANCELLED")
        except TimeoutError:
            end = failure("timed_out", "TIMEOUT")
        except RuntimeError:
            end = failure("error", "INTERNAL_ERROR")
        self.publish(job, "job.error" if "code" in end else "job.result", end)
        del self.jobs[job.id]  # both forget a job at its end

    async def act(self, job, input):
        def log(message):
            self.emit(job, "log", {"level": "info", "message": message})

        result = "through"
        match job.agent:
            case "echo":
                result = input
            case "ticker":
                for number in range(input["n"]):
                    log(f"tick {number}")
                result = {"n": input["n"]}
            case "fail":
                raise RuntimeError
            case "sleep":
                await asyncio.sleep(input["seconds"])
            case "blob":
                return self.stream(job, input["bytes"])
            case "gated":
                log("before")
                await self.gates[input].acquire()
                log("after")
            case "stepper":
                for number in range(3):
                    log(f"tick {number}")
                    await self.gates[input].acquire()
            case "release":
                self.gates[input].release()
        return {self.result_field: result}

    def stream(self, job, size):
        id = f"res_{ulid()}"
        pieces = [b"\xff" * min(65536, size - start) for start in range(0, size, 65536)]
        for index, piece in enumerate([*pieces, b""]):
            body = {"result_id": id, "chunk_seq": index, "data": base64.b64encode(piece).decode()}
            encoding = "base64" if piece else "utf8"
            self.emit(job, "result_chunk", body | {"encoding": encoding, "more": bool(piece)})
        return {"result_id": id, "result_size": size}

    def emit(self, job, kind, body):
        self.publish(job, "job.event", {"kind": kind, "ts": self.now(), "body": body})

    def publish(self, job, type, payload):
        for session in (job.owner, *job.subscribers):
            self.forward(session, job, type, payload)

    def forward(self, session, job, type, payload, **envelope):
        ids = {"job_id": job.id, "trace_id": job.trace_id}
        self.send(session, type, payload, numbered=True, **ids, **envelope)

    def find(self, job_id):
        if job_id not in self.jobs:
            raise Refusal("JOB_NOT_FOUND")
        return self.jobs[job_id]

    def on_job_cancel(self, session, frame, cancel):
        job = self.find(frame["job_id"])
        if job.owner is not session:
            raise Refusal("PERMISSION_DENIED")
        self.confirm_cancel(session, job, cancel)
        job.task.get_loop().call_soon(job.task.cancel)  # once it has started

    def on_job_subscribe(self, session, frame, request):
        job = self.find(request["job_id"])
        reply = self.tidy(
            job_id=job.id,
            current_status="running",
            agent=job.agent,
            lease={},
            parent_job_id=None,
            trace_id=job.trace_id,
        ) | {"subscribed_from": session.seq, "replayed": request.get("history", False)}
        history = [f for f in self.log_of(job) if f["job_id"] == job.id and reply["replayed"]]
        self.subscribe(session, job, reply, history)

    def log_of(self, job):
        return job.owner.log

    def on_job_unsubscribe(self, session, frame, request):
        if (job := self.jobs.get(request["job_id"])) and session in job.subscribers:
            job.subscribers.remove(session)


class TypeScriptRuntime(ModelRuntime):
    max_size = 100 * 2**20
    result_field = "result"
    close_code = None  # a close frame without a code, which reads as 1005
    max_frames = 10_000
    max_bytes = 16 * 2**20
    max_jobs = 100

    def new_id(self):
        return f"msg_{ulid()}"

    def new_token(self):
        return "rt_" + secrets.token_hex(32)

    def now(self):
        return now(3)

    def tidy(self, **fields):
        return fields

    def describe_agent(self, name):
        return {"name": name, "versions": []}

    def parse(self, session, text):
        try:
            frame = json.loads(text) if isinstance(text, str) else {}
        except ValueError:
            return None
        sound = (
            frame.get("arcp") == "1.1"
            and session.id in (None, frame.get("session_id"))
            and re.fullmatch("[0-9a-f]{32}", frame.get("trace_id", "0" * 32))
            and "extensions" not in frame
            and not has_null(frame)
            and all(frame["id"] != earlier["id"] for earlier in self.received)
        )
        return frame if sound else None

    def write(self, session, frame):
        super().write(session, frame)
        if frame["type"] in ("session.pong", "session.error") or session.socket is None:
            return
        session.sent += 1
        session.sent_bytes += len(json.dumps(frame))
        if session.sent > self.max_frames or session.sent_bytes > self.max_bytes:
            full = Refusal("INTERNAL_ERROR", "Per-session buffered envelope cap exceeded", False)
            self.send(session, "session.error", full.body)
            self.hang_up(session)
            for job in self.jobs.values():
                if job.owner is session:
                    job.task.get_loop().call_soon(job.task.cancel)

    def refuse(self, session, frame, error):
        code, job_id = error["code"], frame.get("job_id")
        if code == "DUPLICATE_KEY":
            job_id = self.keys[frame["payload"]["idempotency_key"]][1]["job_id"]
            error = error | {"details": {"existing_job_id": job_id}}
        elif code == "AGENT_NOT_AVAILABLE" or error["message"] == "Invalid agent name":
            job_id = f"job_{ulid()}"
        elif code == "JOB_NOT_FOUND":
            job_id = job_id or frame["payload"]["job_id"]
        if job_id is None:
            self.send(session, "session.error", error)  # and it stays open, even for a bad token
        else:
            end = {"final_status": "error", **error}
            self.send(session, "job.error", end, numbered=True, job_id=job_id)

    def resume(self, new, old, request):
        seq, new.id = request["last_event_seq"], request["session_id"]
        if old is None or old.token != request["resume_token"] or 0 < old.seq <= seq:
            raise Refusal("RESUME_WINDOW_EXPIRED")
        old.socket = None  # its jobs and subscriptions stay with it
        return Session(new.socket, old.id, seq=old.seq, log=old.log)

    def publish(self, job, type, payload):
        if job.owner.socket is not None:  # subscribers get only what the submitter was sent
            super().publish(job, type, payload)

    def forward(self, session, job, type, payload):
        if session.socket is not None:
            super().forward(session, job, type, payload)

    def on_session_ack(self, session, frame, ack):
        pass

    def on_session_bye(self, session, frame, bye):
        self.hang_up(session)

    def on_job_submit(self, session, frame, submit):
        if submit["agent"] != submit["agent"].lower():
            raise Refusal("INVALID_REQUEST", "Invalid agent name")
        if sum(job.owner is session for job in self.jobs.values()) >= self.max_jobs:
            raise Refusal("INTERNAL_ERROR", "Max concurrent jobs reached", retryable=False)
        super().on_job_submit(session, frame, submit)

    async def act(self, job, input):
        self.emit(job, "status", {"phase": "running"})
        return await super().act(job, input)

    def confirm_cancel(self, session, job, cancel):
        self.send(session, "job.cancelled", cancel, job_id=job.id)

    def subscribe(self, session, job, reply, history):
        job.subscribers.append(session)
        self.replay(session, job, history)
        self.send(session, "job.subscribed", reply, job_id=job.id)

    def replay(self, session, job, history):
        for old in history:
            self.forward(session, job, old["type"], old["payload"])


class GoRuntime(ModelRuntime):
    max_size = 2**20
    result_field = "output"

    def new_id(self):
        return uuid7()

    def new_token(self):
        return ulid()

    def now(self):
        return now(9)

    def tidy(self, **fields):
        return {name: value for name, value in fields.items() if value}

    def describe_agent(self, name):
        return {"name": name, "bare": True}

    def route(self, connection, request):
        return None if request.path == "/arcp" else connection.respond(HTTPStatus.NOT_FOUND, "")

    def parse(self, session, text):
        with suppress(ValueError):
            if isinstance(text, str):
                return json.loads(text)
        return self.hang_up(session, 1003)

    def refuse(self, session, frame, error):
        if session.id is None:
            self.send(session, "session.error", error)
            self.hang_up(session)
        else:
            named = self.tidy(job_id=frame.get("job_id") if frame["type"] == "job.cancel" else None)
            error = error | named | {"request_id": frame["id"]}
            self.send(session, "session.error", error, **named)

    def resume(self, new, old, request):
        if old is None or old.socket is not None:
            raise Refusal("RESUME_WINDOW_EXPIRED")
        if old.token != request["resume_token"]:
            raise Refusal("UNAUTHENTICATED")
        old.socket, old.resumed = new.socket, True
        return old

    def on_session_ack(self, session, frame, ack):
        session.log[:] = [f for f in session.log if f["event_seq"] > ack["last_processed_seq"]]

    def on_job_unsubscribe(self, session, frame, request):
        if not session.resumed:  # it looks only for the subscriptions of the current link
            super().on_job_unsubscribe(session, frame, request)

    def on_session_close(self, session, frame, close):
        self.send(session, "session.closed", close)
        del self.sessions[session.id]
        self.hang_up(session)

    def confirm_cancel(self, session, job, cancel):
        self.forward(session, job, "job.cancelled", cancel | {"job_id": job.id})

    def subscribe(self, session, job, reply, history):
        job.subscribers.append(session)
        self.send(session, "job.subscribed", reply, job_id=job.id)
        for old in history:  # numbered anew, but not kept for a resume
            session.seq += 1
            self.write(session, old | {"session_id": session.id, "event_seq": session.seq})

    def publish(self, job, type, payload):
        id = self.new_id()  # a subscriber's copy has the id of the original
        for session in (job.owner, *job.subscribers):
            self.forward(session, job, type, payload, id=id)

    def log_of(self, job):
        """Every session's copies, in no order of sessions."""
        return [frame for one in reversed(self.sessions.values()) for frame in one.log]
