"""The client's side: our runtime, the Rust SDK's, or that of the TypeScript SDK 0.1.0."""

from collections.abc import Callable

import msgspec

from arcp.errors import AgentNotAvailable, ArtifactNotFound, InvalidRequest
from arcp.values import TERMINAL
from arcp.wire import messages as m
from arcp.wire import teams
from arcp.wire.codec import BadFrame
from arcp.wire.decoding import UNREADABLE, text_field
from arcp.wire.rfc1 import capabilities, envelope, replies, reports, requests, shapes, vocabulary
from arcp.wire.rfc1.envelope import Extensions, Form, Received

_HEARTBEAT = 30  # seconds: the dialect names no interval, but every runtime answers a ping
_REFUSALS = ("nack", "session.rejected", "session.unauthenticated", "cancel.refused")
_FAILURES = ("job.failed", "tool.error", "job.cancelled")
# A refused cancel has no code, only a reason that starts so.
_CANCEL_CODES = {
    "permission denied": "PERMISSION_DENIED",
    "no such": "JOB_NOT_FOUND",
    "not_found": "JOB_NOT_FOUND",
}
_NO_REPLY = (m.Ack, m.Pong, m.Close, m.Unsubscribe)
_EXTRA = "_extra"  # added to a request's id, to name the extra frame that the request needs


class ClientSide:
    """`send_extra` sends a frame that a request needs in this dialect besides its own."""

    def __init__(self, send_extra: Callable[[bytes], None]) -> None:
        self.session_id: str | None = None
        self._send_extra = send_extra
        self._extended = False  # the runtime is ours
        self._original = False  # it says version 1.0, and has nothing that Rust added
        # Of this link:
        self._asked: dict[str, m.Message] = {}
        self._repeats: dict[str, m.Accepted] = {}  # by the id of the subscription that they await
        self._running: set[str] = set()  # jobs whose frames come without our asking again
        self._ends_only: set[str] = set()  # jobs whose history is replayed only for their end
        self._counted = 0
        self._highest_seq = 0

    # Sending

    def encode(
        self, message: m.Message, id: str, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes:
        if isinstance(message, m.Hello):
            for held in (self._asked, self._repeats, self._running, self._ends_only):
                held.clear()
            self._counted = self._highest_seq = 0
        elif not self._extended:
            message = self._adapt(message)
        form = requests.write(message, job_id)
        if isinstance(message, m.ReleaseArtifact) and not self._extended:
            self._send_extra_frame(form, id)
            form = Form("ping", {})  # a release has no reply: the pong shows that it arrived
        frame = envelope.enclose(form, id, self.session_id)
        frame.trace_id = trace_id
        if isinstance(message, m.Hello):
            frame.session_id = None
            frame.extensions = Extensions(envelope.remaining_fields(message, form))
        elif self._extended and (fields := envelope.remaining_fields(message, form)):
            frame.extensions = Extensions(fields)
        if isinstance(message, m.Submit):
            frame.idempotency_key = message.idempotency_key
        elif isinstance(message, (m.Answer, m.Send, *teams.OF_A_JOB)):
            frame.job_id = job_id
        data = msgspec.json.encode(frame)
        if not isinstance(message, _NO_REPLY):
            self._asked[id] = _outline(message)
        return data

    def _adapt(self, message: m.Message) -> m.Message:
        if isinstance(message, m.Ack):
            return m.Ack(self._highest_seq)
        if isinstance(message, m.Submit):
            if message.max_runtime_sec is not None:
                raise InvalidRequest("this runtime does not support max_runtime; use expires_in")
            if envelope.too_deep(bytes(message.input)):
                raise InvalidRequest(f"the input is nested over {envelope.MAX_DEPTH} levels deep")
            if self._original and bytes(message.input) == b"null":  # it takes only an object
                return msgspec.structs.replace(message, input=msgspec.Raw(b"{}"))
        elif isinstance(message, m.Unsubscribe):
            self._running.discard(message.job_id or "")
        return message

    def _send_extra_frame(self, form: Form, id: str) -> None:
        self._send_extra(msgspec.json.encode(envelope.enclose(form, id + _EXTRA, self.session_id)))

    def _ask_for_history(self, job_id: str, id: str) -> None:
        self._send_extra_frame(Form("job.subscribe", shapes.JobSubscribe(job_id, history=True)), id)

    # Receiving

    def decode(self, data: bytes) -> m.Frame:
        received = envelope.receive(data)
        frame = received.to_frame()
        frame.event_seq = self._number(received.event_seq)
        frame.pos = received.extensions.pos if received.extensions else None
        named = received.correlation_id
        if named is None and received.type == "nack":
            named = text_field(received.payload, "ack_for")
        try:
            frame.message = self._read(received, named)
            received.complete(frame.message)
        except UNREADABLE as error:
            if self._asked.pop(named or "", None) is not None:
                frame.payload = msgspec.Raw(msgspec.json.encode({"request_id": named}))
            raise BadFrame.of_payload(frame, error) from None
        return frame

    def _number(self, seq: int | None) -> int | None:
        """Rust's numbers are no sequence: a watched job's frames keep those of its owner."""
        if self._extended or seq is None:
            return seq
        self._highest_seq = min(max(self._highest_seq, seq), 2**63 - 1)
        self._counted += 1
        return self._counted

    def _read(self, frame: Received, named: str | None) -> m.Message | None:
        if frame.type in ("session.accepted", "session.resumed"):
            return self._welcome(frame)
        if named in self._repeats:
            return self._repeat_answered(frame, named)
        request = self._asked.get(named or "")
        if frame.type in _REFUSALS or (frame.type in _FAILURES and isinstance(request, m.Submit)):
            refusal = _refusal(frame, request, named)
            self._asked.pop(named or "", None)
            return refusal
        if named and request is not None and (reply := replies.read(frame, request, named)):
            del self._asked[named]
            if self._extended or self._original:
                return reply
            return self._follow_up(frame, request, reply, named)
        if frame.type in reports.EVENTS:
            return None if frame.job_id in self._ends_only else reports.read_event(frame)
        if frame.type in reports.ENDS:
            self._running.discard(frame.job_id or "")
            self._ends_only.discard(frame.job_id or "")
            end = reports.read_end(frame)
            end.request_id = frame.id or frame.type  # names no request, so that it refuses none
            return end
        return _notice(frame)

    def _welcome(self, frame: Received) -> m.Welcome | None:
        hellos = [id for id, request in self._asked.items() if isinstance(request, m.Hello)]
        if not hellos:
            return None
        accepted = frame.read(shapes.SessionAccepted)
        del self._asked[hellos[0]]
        self._extended, self._original = frame.extended, frame.arcp == "1.0"
        runtime = m.Software(who.kind, who.version) if (who := accepted.runtime) else None
        if self._extended:
            return m.Welcome(runtime, accepted.session_id, accepted.resume_token)
        agreed = accepted.capabilities or {}
        agents = msgspec.convert(agreed.get("agents") or [], list)
        features = capabilities.of_runtime(agreed, original=self._original)
        # No resume token: Rust's resume does not bring back a running job, whose wait would hang.
        return m.Welcome(
            runtime,
            accepted.session_id,
            heartbeat_interval_sec=_HEARTBEAT,
            capabilities=m.Capabilities(None, features, agents, envelope.FRAME_SIZE),
        )

    def _follow_up(
        self, frame: Received, request: m.Message, reply: m.Message, id: str
    ) -> m.Message | None:
        """Ask for a job's end where the Rust runtime would never send it."""
        if isinstance(reply, m.Accepted):
            # It marks the acceptance of a repeated key by echoing the key, and sends nothing more.
            if frame.idempotency_key is not None and reply.job_id not in self._running:
                self._repeats[id + _EXTRA] = reply
                self._ask_for_history(reply.job_id, id)
                return None
            self._running.add(reply.job_id)
        elif isinstance(reply, m.Subscribed) and isinstance(request, m.Subscribe):
            self._running.add(reply.job_id)
            if reply.current_status in TERMINAL and not request.history:
                self._ends_only.add(reply.job_id)
                self._ask_for_history(reply.job_id, id)
        return reply

    def _repeat_answered(self, frame: Received, id: str) -> m.Message:
        accepted = self._repeats.pop(id)
        if frame.type == "nack":
            return _refusal(frame, None, accepted.request_id)
        self._running.add(accepted.job_id)
        return accepted


def _outline(request: m.Message) -> m.Message:
    """Enough of a request to read its reply by, without its data."""
    if isinstance(request, m.Submit):
        return m.Submit(request.agent)
    return m.PutArtifact(b"") if isinstance(request, m.PutArtifact) else request


def _refusal(frame: Received, request: m.Message | None, request_id: str | None) -> m.Failure:
    if frame.type == "job.cancelled":
        return m.Failure("CANCELLED", reports.read_end(frame).message or "", request_id=request_id)
    if frame.type == "cancel.refused":
        reason = frame.read(shapes.Reason).reason or "the cancel was refused"
        codes = (code for start, code in _CANCEL_CODES.items() if reason.startswith(start))
        return m.Failure(next(codes, InvalidRequest.code), reason, request_id=request_id)
    if frame.type == "session.unauthenticated":  # Rust's has a message, TypeScript's a reason
        said = text_field(frame.payload, "message") or text_field(frame.payload, "reason")
        return m.Failure("UNAUTHENTICATED", said or "", request_id=request_id)
    error = frame.read(shapes.Error)
    failure = vocabulary.read_error(error, request_id)
    if error.code == "NOT_FOUND" and isinstance(request, m.FetchArtifact | m.ReleaseArtifact):
        failure.code = ArtifactNotFound.code
    elif error.code in ("NOT_FOUND", "UNIMPLEMENTED") and isinstance(request, m.Submit):
        failure.code = AgentNotAvailable.code
    return failure


def _notice(frame: Received) -> m.Message | None:
    match frame.type:
        case "ping" | "session.ping":
            return m.Ping(frame.read(m.Ping).nonce or "")
        case "session.closed" | "session.close" | "session.evicted":
            return m.Closed(frame.read(shapes.Reason).reason)
        case "session.challenge":
            return m.Failure(
                "UNAUTHENTICATED", "the runtime sent a challenge; we cannot answer one"
            )
    return None
