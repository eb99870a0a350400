"""The runtime's side."""

from collections import deque
from collections.abc import Sequence

import msgspec

from arcp.errors import ARCPError, InvalidRequest
from arcp.ids import MessageIds, new_id
from arcp.wire import messages as m
from arcp.wire import records
from arcp.wire.bounds import DEFAULT, Parts
from arcp.wire.codec import BadFrame, Route, put_back
from arcp.wire.decoding import UNREADABLE
from arcp.wire.profiles import ClientProfile
from arcp.wire.rfc1 import capabilities, envelope, replies, reports, requests, shapes, vocabulary
from arcp.wire.rfc1.envelope import Envelope, Extensions, Form, Received
from arcp.wire.rfc1.subscriptions import Subscriptions

_REMEMBERED_IDS = 8192
_OPENINGS = ("session.open", "session.resume")
_VALUE_NAMES = {"tool.invoke": "arguments", "event.emit": "data", "artifact.put": "data"}
_PROFILE = ClientProfile(name="rfc1", announce_children=False)
_TOO_DEEP = f"it is nested over {envelope.MAX_DEPTH} levels deep, too much for this dialect"

_encode = msgspec.json.encode


class RuntimeSide:
    dialect = "rfc1"

    def __init__(self) -> None:
        self.session_id = new_id("sess")
        self.profile = _PROFILE
        self.converses = False
        self.bounds = DEFAULT
        self._ids = MessageIds()
        self._extended = False  # the client is ours
        self._opening: Received | None = None  # until it is answered
        self._welcomed = False
        self._ping = Received("ping")
        self._close_id: str | None = None
        # Unanswered requests whose refusal is no nack: each invoke, and each cancel with its job.
        self._invokes: set[str | None] = set()
        self._cancels: dict[str | None, str] = {}
        self._seen: set[str] = set()
        self._seen_in_order: deque[str] = deque()
        self._subscriptions = Subscriptions()

    # Receiving

    def decode(self, data: bytes) -> m.Frame:
        """The `message` is `None` where there is nothing to do."""
        try:
            return self._decode(data)
        except BadFrame as bad:
            bad.forget_long_id(self.bounds)
            frame = bad.envelope
            if frame is not None and frame.id and frame.type == "tool.invoke" and self._welcomed:
                self._invokes.add(frame.id)  # Its sender waits for a `job.failed`.
            raise

    def _decode(self, data: bytes) -> m.Frame:
        bounds = self.bounds
        try:
            parts = Parts(data) if len(data) <= bounds.small else bounds.split(data, _VALUE_NAMES)
            received = envelope.receive(parts.fields)
            frame = received.to_frame()
            bounds.check_id(frame)
        except (InvalidRequest, *UNREADABLE) as error:
            raise BadFrame.of_envelope(data, error) from None
        frame.payload = msgspec.Raw(data)
        if not received.id:
            raise BadFrame("the frame has no id, by which to answer it", frame)
        if self._is_repeat(received.id):
            return frame
        try:
            frame.message = self._read(received)
            if parts.value is not None:
                put_back(frame, parts.value)
            received.complete(frame.message)
        except UNREADABLE as error:
            raise BadFrame.of_payload(frame, error) from None
        except ARCPError as error:
            if received.extensions is None or not received.extensions.optional:
                raise BadFrame(error, frame) from None
        if parts.has_long_text:
            try:
                bounds.check_lengths(frame, frame.message)
            except InvalidRequest as error:
                raise BadFrame(error, frame) from None
        if isinstance(frame.message, m.Cancel):
            frame.job_id = self._cancels[frame.id] = frame.message.job_id or ""
        return frame

    def _is_repeat(self, id: str) -> bool:
        if id in self._seen:
            return True
        self._seen.add(id)
        self._seen_in_order.append(id)
        if len(self._seen) > _REMEMBERED_IDS:
            self._seen.remove(self._seen_in_order.popleft())
        return False

    def _read(self, frame: Received) -> m.Message | None:
        if frame.type == "tool.invoke" and self._welcomed:
            self._invokes.add(frame.id)
            self._subscriptions.invoked(frame.id, self.session_id, frame.trace_id)
        elif frame.type in _OPENINGS and not self._welcomed:
            self._opening, self._extended = frame, frame.extended
        elif frame.type in ("ping", "session.ping"):
            self._ping = Received(frame.type, id=frame.id)  # It is answered before the next frame.
        elif frame.type == "session.close":
            self._close_id = frame.id
        elif frame.type == "subscribe":
            return self._subscriptions.request(frame)
        elif frame.type == "unsubscribe":
            self._subscriptions.end(frame.read(shapes.Subscription).subscription_id)
            return None
        return requests.read(frame, extended=self._extended)

    # Replying

    def encode(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes:
        form, answers = self._write(message)
        if form is None:
            return b""
        frame = envelope.enclose(
            form, self._ids.next(), self.session_id if self._welcomed else None
        )
        frame.job_id, frame.trace_id, frame.correlation_id = job_id, trace_id, answers
        if isinstance(form.payload, shapes.Subscription):
            frame.subscription_id = form.payload.subscription_id
        if self._extended:
            frame.extensions = Extensions(envelope.remaining_fields(message, form))
        return _encode(frame)

    def _write(self, message: m.Message) -> tuple[Form | None, str | None]:
        """The form, and the id of the request that it answers."""
        answers: str | None = getattr(message, "request_id", None)
        invoked, cancelled = answers in self._invokes, self._cancels.pop(answers, None)
        self._invokes.discard(answers)
        match message:
            case m.Failure():
                self._subscriptions.refused(answers)
                return self._refusal(message, invoked, cancelled), answers
            case m.Welcome():
                assert self._opening is not None
                self._welcomed = True
                opening, self._opening = self._opening, None
                return self._welcome(message, opening), opening.id
            case m.Pong() if self._ping.type == "ping":
                return Form("pong", m.Ping(message.ping_nonce or None)), self._ping.id
            case m.Pong():
                return Form("session.pong", message), self._ping.id
            case m.Closed():
                answers = self._close_id
            case m.CancelAccepted():
                return Form("cancel.accepted", {"target_id": cancelled}, ("request_id",)), answers
            case m.Done() if accepted := self._subscriptions.accepted(answers):
                return Form("subscribe.accepted", accepted), answers
            case m.Done() if not self._extended:
                return None, None
        return replies.write(message), answers

    def _refusal(self, failure: m.Failure, invoked: bool, cancelled: str | None) -> Form:
        error, says = vocabulary.write_error(failure), ("message", "details", "request_id")
        if invoked:
            return Form("job.failed", error, says)
        if cancelled is not None:
            refused = shapes.CancelRefused(cancelled, error.message)
            return Form("cancel.refused", refused, ("message", "request_id"))
        if self._opening is not None:
            rejected = shapes.Error(error.code, error.message)
            return Form("session.rejected", rejected, ("message", "request_id"))
        return Form("nack", shapes.Error(error.code, error.message, None, error.details), says)

    def _welcome(self, welcome: m.Welcome, opening: Received) -> Form:
        token, says = welcome.resume_token or "", ("session_id", "resume_token")
        if opening.type == "session.resume":
            after = opening.read(shapes.Resume).last_event_seq
            return Form(
                "session.resumed", shapes.Resumed(self.session_id, token, after, True), says
            )
        ours, software = welcome.capabilities or m.Capabilities(), welcome.runtime or m.Software()
        agreed = capabilities.agreed(opening.read(shapes.Open).capabilities, ours.features or [])
        agreed["agents"] = [_agent(entry) for entry in ours.agents or ()]
        identity = shapes.Identity(software.name, software.version)
        accepted = shapes.SessionAccepted(self.session_id, identity, agreed, token)
        return Form("session.accepted", accepted, (*says, "runtime"))

    # A job's frames

    def encode_records(
        self, route: Route, log: Sequence[bytes], seq: int, pos: int, /
    ) -> list[bytes]:
        frames = [self._report(record, seq + i, pos + i) for i, record in enumerate(log)]
        # The log has no record of the start, which is therefore told with what follows it.
        if pos == 1 and not self._extended and frames[0].type != "job.cancelled":
            started = Form("job.started", {})
            at = frames[0].timestamp
            frames.insert(0, envelope.enclose(started, self._ids.next(), self.session_id, at))
        for frame in frames:
            frame.job_id, frame.correlation_id = route.job_id, route.request_id
        observed = [self._wrap(frame, id) for id, frame in self._subscriptions.match(route, frames)]
        asked_for = frames if route.request_id is not None else ()
        return [_encode(frame) for frame in (*asked_for, *observed)]

    def _report(self, record: bytes, seq: int, pos: int) -> Envelope:
        if record[0] in records.SPOKEN and not self.converses:
            record = records.in_standard_form(record)
        readable = self._extended or not envelope.too_deep(record)
        at, fields = None, None
        if record[0] in records.TERMINAL:
            end = records.read_end(record)
            if not readable:
                end = m.JobEnd(code="OUT_OF_RANGE", message=f"the job's end is lost: {_TOO_DEEP}")
            form = reports.write_end(end, extended=self._extended)
            fields = envelope.remaining_fields(end, form) if self._extended else None
        else:
            event = records.read_event(record)
            if not readable:
                event.body = msgspec.Raw(_encode({"omitted": _TOO_DEEP}))
            form, at = reports.write_event(event), event.ts
        frame = envelope.enclose(form, self._ids.next(), self.session_id, at)
        frame.event_seq = seq
        if self._extended:
            frame.extensions = Extensions(fields, pos)
        return frame

    def _wrap(self, event: Envelope, subscription_id: str) -> Envelope:
        form = Form("subscribe.event", {"event": event})
        frame = envelope.enclose(form, self._ids.next(), self.session_id)
        frame.subscription_id = subscription_id
        return frame


def _agent(entry: object) -> dict[str, object]:
    fields = msgspec.to_builtins(entry)
    if isinstance(fields, str):
        return {"name": fields}
    return {name: fields[name] for name in ("name", "versions", "default") if fields.get(name)}
