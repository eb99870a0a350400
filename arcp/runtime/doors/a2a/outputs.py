"""A job's values, text, result and files as A2A's parts and artifacts."""

from decimal import Decimal
from typing import Any

import msgspec
from a2a.types import Artifact, Part
from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped]

from arcp import events
from arcp.errors import ArtifactNotFound
from arcp.runtime.doors.a2a.call import Call
from arcp.store.rows import JobRow
from arcp.values import ARTIFACT_SCHEME, ArtifactRef, artifact_id
from arcp.wire import messages as m
from arcp.wire.bounds import nests_beyond

TEXT, RESULT, FILES = "text", "result", "files"  # These are artifacts' ids, and end their URLs.
JSON, PLAIN = "application/json", "text/plain"
INLINE_FILE = 256 * 1024

_MOST_ITEMS = 2000  # Each takes the SDK some 10 microseconds.
_DEEPEST = 24  # Protobuf reads 100 levels of messages, and a level of JSON takes three.
_LARGEST_EXACT = 2**53
_LARGEST_REF = 1024


def part_of(json: bytes) -> Part:
    """Text for a string. JSON that protobuf would change, or take long over, goes as text too."""
    try:
        if json.startswith(b'"'):
            return Part(text=msgspec.json.decode(json, type=str))
        if json.count(b",") + json.count(b"[") + json.count(b"{") <= _MOST_ITEMS:
            value = None if nests_beyond(json, _DEEPEST) else _decode_exactly(json)
            if value is not None and not _has_large_integer(value):
                part = Part(media_type=JSON)
                ParseDict(value, part.data)
                return part
    except (msgspec.DecodeError, ValueError, ArithmeticError):
        pass
    return Part(text=json.decode(errors="replace"), media_type=JSON)


def part_for(value: Any) -> Part:
    return part_of(msgspec.json.encode(value))


def _exact_float(written: str) -> float:
    if Decimal(repr(number := float(written))) != Decimal(written):
        raise ValueError("a double cannot hold it")
    return number


_decode_exactly = msgspec.json.Decoder(float_hook=_exact_float).decode


def _has_large_integer(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_large_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _LARGEST_EXACT


def named(id: str, *parts: Part) -> Artifact:
    return Artifact(artifact_id=id, name=id, parts=parts)


def link(call: Call, job: JobRow, id: str, media_type: str | None) -> Artifact:
    """For what is too large to go in a task. Its URL gives as much as the row has."""
    url = f"{call.url}/tasks/{job.id}/{id}" + ("" if job.ended else f"?through={job.log_length}")
    return named(id, Part(url=url, media_type=media_type))


def chunk_part(chunks: list[events.ResultChunk], media_type: str | None = None) -> Part:
    data = b"".join(one.data for one in chunks)
    if all(one.encoding == "utf8" for one in chunks):
        return Part(text=data.decode(), media_type=media_type)
    return Part(raw=data, media_type=media_type)


def url_of(call: Call, file: events.ArtifactRef) -> str:
    return f"{call.url}/artifacts/{file.uri.removeprefix(ARTIFACT_SCHEME)}"


async def file(call: Call, made: events.ArtifactRef, room: int = INLINE_FILE) -> Artifact:
    """With its bytes if they fit the room, or else with a URL."""
    id = made.uri.removeprefix(ARTIFACT_SCHEME)
    part = Part(url=url_of(call, made), filename=made.name, media_type=made.content_type)
    if made.byte_size is not None and made.byte_size <= min(room, INLINE_FILE):
        transfers = call.service.transfers
        try:
            found = await transfers.find(call.caller, id)
            part.raw = b"".join([piece async for piece in transfers.pieces(found)])
        except ArtifactNotFound:  # Its URL will say so.
            pass
    return Artifact(artifact_id=id, name=made.name or id, parts=[part])


async def inline_result(call: Call, job: JobRow, end: m.JobEnd) -> list[Artifact]:
    """A reference to a file that another job has made comes with that file."""
    if (result := bytes(end.result)) in (b"", b"null"):
        return []
    artifacts = [named(RESULT, part_of(result))]
    if len(result) <= _LARGEST_REF and ARTIFACT_SCHEME.encode() in result:
        try:
            ref = msgspec.json.decode(result, type=ArtifactRef)
            found = await call.service.transfers.find(call.caller, artifact_id(ref))
        except (msgspec.DecodeError, ArtifactNotFound):
            return artifacts
        if found.job_id != job.id:
            made = events.ArtifactRef(ref.uri, ref.content_type, found.size, name=found.name)
            artifacts.append(await file(call, made))
    return artifacts
