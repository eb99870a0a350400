"""A session's uploads and downloads, a piece to a request."""

from arcp.errors import InvalidRequest
from arcp.runtime.rules.limits import Limits
from arcp.runtime.service.transfers import BINARY, Transfers
from arcp.runtime.sessions.session import Session
from arcp.wire import features
from arcp.wire import messages as m


class ArtifactRequests:
    def __init__(self, transfers: Transfers, limits: Limits) -> None:
        self._transfers = transfers
        self._limits = limits

    async def put(self, session: Session, frame: m.Frame, piece: m.PutArtifact) -> None:
        session.caller.require(features.ARTIFACTS, "an artifact")
        ref = await self._transfers.put(session.caller, piece)
        stored = m.ArtifactStored(
            uri=ref.uri,
            size=ref.size or 0,
            content_type=ref.content_type or BINARY,
            sha256=ref.sha256,
            request_id=frame.id,
        )
        session.peer.send(stored)

    async def fetch(self, session: Session, frame: m.Frame, request: m.FetchArtifact) -> None:
        session.caller.require(features.ARTIFACTS, "an artifact")
        found = await self._transfers.find(session.caller, request.artifact_id)
        limit = min(self._limits.frame_size, session.max_frame_size) // 2
        if not request.whole:
            data = await self._transfers.read(found, request.offset)
        elif found.size > limit:
            raise InvalidRequest(f"this dialect cannot carry an artifact of over {limit} bytes")
        else:
            data = b"".join([piece async for piece in self._transfers.pieces(found)])
        content_type = found.content_type or BINARY
        reply = m.ArtifactData(data, found.size, content_type, found.sha256, frame.id)
        if features.TEAMS in session.caller.features:
            reply.name = found.name
        session.peer.send(reply)

    async def release(self, session: Session, frame: m.Frame, request: m.ReleaseArtifact) -> None:
        session.caller.require(features.ARTIFACTS, "an artifact")
        await self._transfers.release(session.caller, request.artifact_id)
        session.peer.send(m.Done(frame.id))
