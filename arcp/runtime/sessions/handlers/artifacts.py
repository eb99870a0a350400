"""A session's uploads and downloads, a piece to a request."""

import re
from typing import TYPE_CHECKING

from arcp.errors import ArtifactNotFound, InvalidRequest
from arcp.ids import new_id
from arcp.runtime.rules import identity
from arcp.store.rows import ArtifactRow
from arcp.units import seconds
from arcp.values import ARTIFACT_SCHEME
from arcp.wire import features
from arcp.wire import messages as m

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_ARTIFACT_ID = re.compile(r"art_[0-9A-Z]{26}")
_BINARY = "application/octet-stream"


async def put(connection: "Connection", frame: m.Frame) -> None:
    connection.require(features.ARTIFACTS, "an artifact")
    node, owner = connection.node, connection.principal.name
    assert isinstance(frame.message, m.PutArtifact)
    piece = frame.message
    identity.require_current(connection.principal, node.clock.now())
    id = piece.artifact_id or new_id("art")
    if not _ARTIFACT_ID.fullmatch(id):
        raise InvalidRequest("an artifact's id is art_ and a ULID")
    ttl = node.ttl if piece.ttl_sec is None else seconds(piece.ttl_sec, "ttl")
    await node.artifacts.add(id, owner, piece.offset, piece.data)
    size, content_type = piece.offset + len(piece.data), piece.content_type or _BINARY
    stored = m.ArtifactStored(ARTIFACT_SCHEME + id, size, content_type, None, frame.id)
    if not piece.more:
        stored.sha256 = await node.artifacts.hash(id, size)
        if piece.sha256 is not None and piece.sha256.lower() != stored.sha256:
            raise InvalidRequest(f"the data of artifact {id} does not match its sha256")
        await node.store.artifacts.complete(
            ArtifactRow(id, owner, None, content_type, size, stored.sha256, node.clock.now() + ttl)
        )
    connection.send(stored)


async def fetch(connection: "Connection", frame: m.Frame) -> None:
    assert isinstance(frame.message, m.FetchArtifact)
    request = frame.message
    artifacts = connection.node.artifacts
    found = await _find(connection, request.artifact_id)
    limit = min(connection.node.settings.limits.frame_size, connection.max_frame_size) // 2
    if not request.whole:
        data = await artifacts.read(found, request.offset)
    elif found.size > limit:
        raise InvalidRequest(f"this dialect cannot carry an artifact of over {limit} bytes")
    else:
        data = b"".join([piece async for piece in artifacts.pieces(found.id, found.size)])
    content_type = found.content_type or _BINARY
    connection.send(m.ArtifactData(data, found.size, content_type, found.sha256, frame.id))


async def release(connection: "Connection", frame: m.Frame) -> None:
    assert isinstance(frame.message, m.ReleaseArtifact)
    found = await _find(connection, frame.message.artifact_id)
    if found.principal != connection.principal.name:
        raise ArtifactNotFound(f"artifact {found.id} belongs to another principal")
    await connection.node.store.artifacts.release(found.id, found.principal)
    connection.send(m.Done(frame.id))


async def _find(connection: "Connection", id: str) -> ArtifactRow:
    connection.require(features.ARTIFACTS, "an artifact")
    return await connection.node.artifacts.find(
        id, connection.principal.name, connection.permissions.may_watch
    )
