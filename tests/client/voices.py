"""What a scripted runtime says, in plain frames of each dialect. A voice serves one session."""

import base64
import hashlib
import itertools

from arcp.wire import features

NOW = "2030-01-01T00:00:00Z"
DATA = b"hello"
ARTIFACT = "art_" + "0" * 26
URI = f"arcp://artifacts/{ARTIFACT}"

_ids = itertools.count(1)
_BASE64, _SHA256 = base64.b64encode(DATA).decode(), hashlib.sha256(DATA).hexdigest()
_OUR_TERMS = {
    "store_id": "store",
    "capabilities": {"features": [name for name in features.ALL if name != features.HEARTBEAT]},
}


def new_id(prefix):
    return f"{prefix}_{next(_ids):026d}"


class Voice:
    resumes = True

    def __init__(self):
        self.session_id = new_id("sess")
        self.seq = 0
        self._positions = {}

    def frame(self, type, payload, **envelope):
        head = {"arcp": "1.1", "id": new_id("msg"), "session_id": self.session_id}
        return head | {"type": type, "payload": payload} | envelope

    def _place(self, job_id):
        self.seq += 1
        self._positions[job_id] = self._positions.get(job_id, 0) + 1
        return self.seq, self._positions[job_id]

    def log(self, job_id, message):
        return self.event(job_id, "log", {"level": "info", "message": message})

    def chunk(self, job_id, index, data, more, encoding="utf8"):
        body = {"result_id": "res_1", "chunk_seq": index, "encoding": encoding, "more": more}
        return self.event(job_id, "result_chunk", body | {"data": data})


class V1(Voice):
    """Our runtime in v1."""

    dialect = "v1"

    def welcome(self, hello):
        return self.frame("session.welcome", {"resume_token": new_id("rt"), **_OUR_TERMS})

    def resumed_from(self, hello):
        return hello["payload"]["resume"]["last_event_seq"]

    def reject(self, hello, code):
        return self.nack(hello, code)

    def key(self, submit):
        return submit["payload"]["idempotency_key"]

    def pong(self, ping):
        return self.frame("session.pong", {"ping_nonce": ping["payload"]["nonce"]})

    def nack(self, request, code, **more):
        error = {"code": code, "message": "refused", "request_id": request["id"]}
        return self.frame("session.error", error | more)

    def fail_early(self, submit, code):
        error = {"code": code, "message": "refused", "request_id": submit["id"]}
        return self.frame("job.error", error | {"final_status": "error"}, job_id=new_id("job"))

    def reply(self, request, job_id=None):
        stored = {"size": len(DATA), "content_type": "text/plain", "sha256": _SHA256}
        job_id = job_id or request.get("job_id")
        type, payload = {
            "job.submit": ("job.accepted", {"job_id": job_id}),
            "job.subscribe": ("job.subscribed", {"job_id": job_id, "current_status": "running"}),
            "job.cancel": ("job.cancelled", {}),
            "session.list_jobs": ("session.jobs", {"jobs": []}),
            "artifact.put": (features.VENDOR + "artifact.stored", stored | {"uri": URI}),
            "artifact.fetch": (features.VENDOR + "artifact.data", stored | {"data": _BASE64}),
            "artifact.release": (features.VENDOR + "done", {}),
            "answer": (features.VENDOR + "done", {}),
            "send": (features.VENDOR + "done", {}),
        }[request["type"].removeprefix(features.VENDOR)]
        return self.frame(type, payload | {"request_id": request["id"]}, job_id=job_id)

    def _record(self, job_id, type, payload):
        seq, pos = self._place(job_id)
        return self.frame(type, payload, job_id=job_id, event_seq=seq, pos=pos)

    def event(self, job_id, kind, body):
        return self._record(job_id, "job.event", {"kind": kind, "ts": NOW, "body": body})

    def result(self, job_id, value=None, **streamed):
        end = {"final_status": "success"} | (streamed or {"result": value})
        return self._record(job_id, "job.result", end)

    def error(self, job_id, code, **more):
        end = {"final_status": "error", "code": code, "message": "failed"}
        return self._record(job_id, "job.error", end | more)


class Stranger(V1):
    """An unknown runtime in v1. Its replies name no request, and its frames have no positions."""

    def welcome(self, hello):
        offered = {"features": ["ack", "list_jobs", "subscribe"]}
        return self.frame("session.welcome", {"resume_token": "rt", "capabilities": offered})

    def frame(self, type, payload, pos=None, **envelope):
        payload.pop("request_id", None)
        return super().frame(type, payload, **envelope)


class Rust(Voice):
    """The Rust SDK's runtime: it numbers every frame but the session's own."""

    dialect = "rfc1"
    resumes = False

    def __init__(self):
        super().__init__()
        self._invokes = {}

    def frame(self, type, payload, request=None, **envelope):
        if request is not None:
            envelope["correlation_id"] = request["id"]
        if not (self.resumes or type.startswith("session.") or type == "pong"):
            self.seq += 1
            envelope["event_seq"] = self.seq
        return super().frame(type, payload, timestamp=NOW, **envelope)

    def welcome(self, hello):
        payload = {
            "session_id": self.session_id,
            "runtime": {"kind": "scripted", "version": "2.0.0"},
            "capabilities": {"artifacts": True, "agents": ["echo"]},
            "resume_token": new_id("rt"),
        }
        return self.frame("session.accepted", payload, hello)

    def reject(self, hello, code):
        return self.frame("session.rejected", {"code": code, "message": "refused"}, hello)

    def key(self, submit):
        return submit["idempotency_key"]

    def pong(self, ping):
        return self.frame("pong", {}, ping)

    def nack(self, request, code, **more):
        return self.frame("nack", {"code": code, "message": "refused"} | more, request)

    def fail_early(self, submit, code):
        error = {"code": code, "message": "refused"}
        return self.frame("job.failed", error, submit, job_id=new_id("job"))

    def reply(self, request, job_id=None):
        job_id = job_id or request["payload"].get("job_id")
        self._invokes.setdefault(job_id, request)
        made = {"artifact_id": ARTIFACT, "uri": URI, "media_type": "text/plain", "size": len(DATA)}
        found = {"current_status": "running", "agent": "echo", "subscribed_from": 0}
        type, payload = {
            "tool.invoke": ("job.accepted", {"job_id": job_id}),
            "job.subscribe": ("job.subscribed", {"job_id": job_id} | found),
            "cancel": ("cancel.accepted", {}),
            "session.list_jobs": ("session.jobs", {"request_id": request["id"], "jobs": []}),
            "artifact.put": ("artifact.ref", {"artifact": made}),
            "artifact.fetch": ("artifact.put", {"media_type": "text/plain", "data": _BASE64}),
            "artifact.release": ("ack", {}),
            "event.emit": ("ack", {}),
        }[request["type"]]
        return self.frame(type, payload, request, job_id=job_id)

    def _record(self, job_id, type, payload):
        return self.frame(type, payload, self._invokes.get(job_id), job_id=job_id)

    def event(self, job_id, kind, body):
        return self._record(job_id, {"log": "log", "result_chunk": "job.result_chunk"}[kind], body)

    def result(self, job_id, value=None, **streamed):
        return self._record(job_id, "job.completed", streamed or {"value": value})

    def error(self, job_id, code, **more):
        return self._record(job_id, "job.failed", {"code": code, "message": "failed"} | more)


class Rfc1(Rust):
    """Our runtime in the older dialect."""

    resumes = True

    def welcome(self, hello):
        frame = super().welcome(hello)
        if hello["type"] == "session.resume":
            frame["type"] = "session.resumed"
            frame["payload"] |= {"replayed_from": self.resumed_from(hello), "replayed": True}
        return frame | {"extensions": {"arcpx.arcp.fields.v1": _OUR_TERMS}}

    def resumed_from(self, hello):
        return hello["payload"]["last_event_seq"]

    def _record(self, job_id, type, payload):
        seq, pos = self._place(job_id)
        numbers = {"event_seq": seq, "extensions": {"arcpx.arcp.position.v1": pos}}
        return super()._record(job_id, type, payload) | numbers


VOICES = {"v1": V1, "rfc1": Rfc1, "rust": Rust}
