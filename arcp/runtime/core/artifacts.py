"""Stored artifacts under the runtime's limits, for sessions and agents alike."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING

from arcp.errors import ArtifactNotFound, InvalidRequest
from arcp.pieces import PIECE
from arcp.store.rows import ArtifactRow

if TYPE_CHECKING:
    from arcp.runtime.node import Node

_ABANDON_AFTER = 3600.0  # an upload that gets no next piece
_REFERENCE = re.compile(rb"arcp:\\?/\\?/artifacts\\?/(art_[0-9A-Z]{26})")


def referred_to(input: bytes) -> set[str]:
    return {id.decode() for id in _REFERENCE.findall(input)} if b"arcp:" in input else set()


class Artifacts:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._stored = node.store.artifacts

    async def add(self, id: str, principal: str, offset: int, data: bytes) -> None:
        node = self._node
        if offset + len(data) > (limit := node.settings.limits.artifact_size):
            raise InvalidRequest(f"the artifact exceeds the artifact_size limit of {limit} bytes")
        await node.quotas.take(principal, size=len(data))
        for start in range(0, len(data) or 1, PIECE):
            piece, until = data[start : start + PIECE], node.clock.now() + _ABANDON_AFTER
            await self._stored.add_piece(id, principal, offset + start, piece, until)

    async def find(
        self, id: str, principal: str, may_watch: Callable[[str], bool] | None = None
    ) -> ArtifactRow:
        """The principal's own artifact, or one made by a job that it may watch."""
        found = await self._stored.get(id, self._node.clock.now()) if id.isprintable() else None
        if found is not None and (
            found.principal == principal
            or (found.job_id is not None and may_watch is not None and may_watch(found.principal))
        ):
            return found
        raise ArtifactNotFound(f"there is no artifact {id[:80]!r}, or it has expired")

    async def read(self, artifact: ArtifactRow, offset: int) -> bytes:
        return await self._piece(artifact.id, offset) if offset < artifact.size else b""

    async def pieces(self, id: str, size: int) -> AsyncGenerator[bytes, None]:
        offset = 0
        while offset < size:
            piece = await self._piece(id, offset)
            offset += len(piece)
            yield piece
            await asyncio.sleep(0)

    async def _piece(self, id: str, offset: int) -> bytes:
        if piece := await self._stored.read(id, offset):
            return piece
        raise ArtifactNotFound(f"artifact {id} expired while it was being read")

    async def hash(self, id: str, size: int) -> str:
        """Of what is in the store: an upload may have gone through several connections."""
        digest = hashlib.sha256()
        async for piece in self.pieces(id, size):
            digest.update(piece)
        return digest.hexdigest()
