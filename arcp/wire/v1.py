"""ARCP v1.1, with v1.0 beneath it."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal

import msgspec

from arcp.errors import InvalidRequest
from arcp.ids import MessageIds, new_id
from arcp.wire import messages as m
from arcp.wire import profiles, records, teams
from arcp.wire.bounds import DEFAULT
from arcp.wire.codec import BadFrame, Route, put_back
from arcp.wire.decoding import UNREADABLE, Lenient, without_lone_surrogates
from arcp.wire.features import VENDOR

_EITHER_WAY: dict[str, type[m.Message]] = {
    "session.ping": m.Ping,
    "session.pong": m.Pong,
    "session.bye": m.Bye,
    "session.error": m.Failure,
}
_FROM_CLIENT: dict[str, type[m.Message]] = _EITHER_WAY | {
    "session.hello": m.Hello,
    "session.resume": m.Resume,
    "session.ack": m.Ack,
    "session.close": m.Close,
    "session.list_jobs": m.ListJobs,
    "job.submit": m.Submit,
    "job.cancel": m.Cancel,
    "job.subscribe": m.Subscribe,
    "job.unsubscribe": m.Unsubscribe,
    VENDOR + "answer": m.Answer,
    VENDOR + "send": m.Send,
    VENDOR + "artifact.put": m.PutArtifact,
    VENDOR + "artifact.fetch": m.FetchArtifact,
    VENDOR + "artifact.release": m.ReleaseArtifact,
    VENDOR + "list_nodes": m.ListNodes,
    **{VENDOR + name: kind for name, kind in teams.REQUESTS.items()},
}
_FROM_RUNTIME: dict[str, type[m.Message]] = _EITHER_WAY | {
    "session.welcome": m.Welcome,
    "session.closed": m.Closed,
    "session.jobs": m.Jobs,
    "job.accepted": m.Accepted,
    "job.event": m.JobEvent,
    "job.result": m.JobEnd,
    "job.error": m.JobEnd,
    "job.cancelled": m.CancelAccepted,
    "job.subscribed": m.Subscribed,
    VENDOR + "done": m.Done,
    VENDOR + "artifact.stored": m.ArtifactStored,
    VENDOR + "artifact.data": m.ArtifactData,
    VENDOR + "nodes": m.Nodes,
    **{VENDOR + name: kind for name, kind in teams.REPLIES.items()},
}
_VALUE_NAMES = {
    "job.submit": "input",
    VENDOR + "answer": "value",
    VENDOR + "send": "value",
    VENDOR + "artifact.put": "data",
}
_TYPE_NAMES = {kind: name for name, kind in (_FROM_CLIENT | _FROM_RUNTIME).items()}
_CLIENT_PAYLOADS = {name: Lenient[Any](kind) for name, kind in _FROM_CLIENT.items()}
_RUNTIME_PAYLOADS = {name: Lenient[Any](kind) for name, kind in _FROM_RUNTIME.items()}

_END_TYPES = {records.RESULT: b"job.result", records.ERROR: b"job.error"}
_TYPES_WITHOUT_CONVERSATION = _END_TYPES | dict.fromkeys(records.SPOKEN, b"job.event")

_LONGEST_TIMESTAMP = 48

_encode = msgspec.json.encode


class _Envelope(m.Frame, gc=False):
    """A frame as a peer sends it. Its own `message` or `pos` field must not spoil it (§5)."""

    message: Any = None
    pos: Any = None


class _EventFrame(_Envelope, kw_only=True, gc=False):
    """Nearly all frames are events, so these are read in one pass."""

    type: Literal["job.event"]
    pos: int | None = None
    payload: m.JobEvent  # type: ignore[assignment]


_ENVELOPE = Lenient(_Envelope)
_decode_event_frame = msgspec.json.Decoder(_EventFrame).decode


def _decode(data: bytes, payloads: Mapping[str, Lenient[Any]]) -> m.Frame:
    try:
        frame = _ENVELOPE.decode(data)
    except UNREADABLE as error:
        raise BadFrame.of_envelope(data, error) from None
    payload = payloads.get(frame.type)
    try:
        frame.message = payload and payload.decode(frame.payload or b"{}")
    except UNREADABLE as error:
        raise BadFrame.of_payload(frame, error) from None
    return frame


def _name_agents_only(offered: m.Capabilities | None) -> None:
    """v1.0 §6.2 lists names. A client that has named features knows the later form."""
    if offered is not None and not offered.features:
        offered.agents = [agent.name for agent in offered.agents or ()]


class ClientSide:
    payloads: Mapping[str, Lenient[Any]] = _RUNTIME_PAYLOADS

    def __init__(self) -> None:
        self.session_id: str | None = None

    def encode(
        self, message: m.Message, id: str, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes:
        kind = _TYPE_NAMES[type(message)]
        payload: Any = message  # encoded in the same pass as its envelope
        session_id = self.session_id
        if type(message) is m.Hello and message.resume is None:
            # Ruby's runtime needs one, and gives it to the new session. The others ignore it.
            session_id = new_id("sess")
        return _encode(m.Frame(kind, "1.1", id, session_id, job_id, trace_id, None, None, payload))

    def decode(self, data: bytes) -> m.Frame:
        if data.find(b'"job.event"', 0, 96) >= 0:
            try:
                event = _decode_event_frame(data)
            except UNREADABLE:
                pass  # the general way is more lenient, and names the cause
            else:
                event.message = event.payload
                return event
        try:
            frame = _decode(data, self.payloads)
        except BadFrame:
            if (mended := without_lone_surrogates(data)) == data:
                raise
            return self.decode(mended)
        if type(frame.pos) is not int:
            frame.pos = None
        if frame.type == "job.error":
            end = frame.message
            assert isinstance(end, m.JobEnd)
            if end.code is None:
                end.code = "INTERNAL_ERROR"
        return frame


class RuntimeSide:
    dialect = "v1"
    payloads: Mapping[str, Lenient[Any]] = _CLIENT_PAYLOADS

    def __init__(self) -> None:
        # A strict client drops even the refusal of its handshake unless it names some session.
        self.session_id = new_id("sess")
        self.profile = profiles.CLIENTS["specification"]
        self.converses = False
        self.bounds = DEFAULT
        self._version = "1.1"
        self._ids = MessageIds()

    def decode(self, data: bytes) -> m.Frame:
        try:
            return self._read(data)
        except BadFrame as bad:
            bad.forget_long_id(self.bounds)
            raise

    def _read(self, data: bytes) -> m.Frame:
        bounds = self.bounds
        try:
            small = len(data) <= bounds.small
            frame = _decode(data, self.payloads) if small else self._decode_large(data)
            bounds.check_id(frame)
        except (InvalidRequest, *UNREADABLE) as error:
            raise BadFrame.of_envelope(data, error) from None
        if frame.message is None:
            raise BadFrame(f"unknown message type {frame.type[:80]!r}", frame)
        if frame.arcp != self._version and frame.arcp is not None:
            if frame.arcp.partition(".")[0] != "1":
                raise BadFrame(f"protocol version {frame.arcp[:20]!r} is not 1.x", frame)
            self._version = "1" if frame.arcp == "1" else "1.1"
        return frame

    def _decode_large(self, data: bytes) -> m.Frame:
        fields, value, has_long_text = self.bounds.split(data, _VALUE_NAMES)
        frame = _decode(fields, self.payloads)
        if has_long_text:
            self.bounds.check_id(frame)
            self.bounds.check_lengths(frame, frame.message)
        if value is not None:
            put_back(frame, value)
        frame.payload = msgspec.Raw(data)
        # A view would keep `fields` alive. A long one is ignored, like any unknown field (§5).
        is_short = len(frame.timestamp) <= _LONGEST_TIMESTAMP
        frame.timestamp = frame.timestamp.copy() if is_short else m.ABSENT
        return frame

    def encode(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes:
        if self.profile.budget_as_text and isinstance(message, m.Accepted) and message.budget:
            message.budget = {
                name: f"{name}:{Decimal(str(left)):f}" for name, left in message.budget.items()
            }
        if self._version == "1" and isinstance(message, m.Welcome):
            _name_agents_only(message.capabilities)
        kind, id = _TYPE_NAMES[type(message)], self._ids.next()
        payload: Any = message
        return _encode(
            m.Frame(kind, self._version, id, self.session_id, job_id, trace_id, None, None, payload)
        )

    def encode_records(
        self, route: Route, log: Sequence[bytes], seq: int, pos: int, /
    ) -> list[bytes]:
        # One format per frame and no re-encoding: this is the hot path. All the ids are ours.
        place = '"pos":%d,' if self.profile.positions else "%.0a"  # the latter prints nothing
        template = (
            f'{{"arcp":"{self._version}","id":"{self._ids.stem}%010d","type":"%b",'
            f'"session_id":"{self.session_id}","job_id":"{route.job_id}",'
            f'"event_seq":%d,{place}"payload":%b}}'
        ).encode()
        count = self._ids.count + 1
        self._ids.count += len(log)
        adapted = _END_TYPES if self.converses else _TYPES_WITHOUT_CONVERSATION
        frames = []
        for i, record in enumerate(log):
            kind = adapted.get(record[0])
            payload = self._adapt(record) if kind else record[1:]
            frames.append(template % (count + i, kind or b"job.event", seq + i, pos + i, payload))
        return frames

    def _adapt(self, record: bytes) -> bytes:
        if record[0] in records.SPOKEN:
            return records.in_standard_form(record)[1:]
        fields = self.profile.result_fields
        if record[0] == records.ERROR and self.profile.only_error_status:
            return _encode(msgspec.structs.replace(records.read_end(record), final_status="error"))
        if record[0] == records.ERROR or fields == ("result",):
            return record[1:]
        end = records.read_end(record)
        if end.result_id is not None:  # A client that reads only the value would find no hint.
            end.summary = f"The result, of {end.result_size} bytes, is in the result_chunk events."
        value, end.result = end.result, m.ABSENT
        for name in fields if len(value) <= m.MAX_REPEATED_RESULT else fields[:1]:
            setattr(end, name, value)
        return _encode(end)
