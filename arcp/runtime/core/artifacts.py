"""Stored artifacts under the runtime's limits, for sessions and agents alike."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, Callable

from arcp.clock import Clock
from arcp.errors import ArtifactNotFound, InvalidRequest
from arcp.pieces import PIECE
from arcp.piecewise.pacing import Work
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.rules.limits import Limits
from arcp.store.artifacts import Artifacts as StoredArtifacts
from arcp.store.rows import ArtifactRow

_ABANDON_AFTER = 3600.0  # An upload that gets no next piece is deleted then.
_REFERENCE = re.compile(rb"arcp:\\?/\\?/artifacts\\?/(art_[0-9A-Z]{26})")
_LONGEST_REFERENCE = 64
_SEARCHED_AT_ONCE = 256 * 1024


def referred_to(input: bytes) -> set[str]:
    return {id.decode() for id in _REFERENCE.findall(input)} if b"arcp:" in input else set()


def referred_to_in_steps(input: bytes) -> Work[set[str]]:
    found: set[str] = set()
    for start in range(0, len(input), _SEARCHED_AT_ONCE):
        found |= referred_to(input[start : start + _SEARCHED_AT_ONCE + _LONGEST_REFERENCE])
        yield
    return found


class Artifacts:
    def __init__(
        self, stored: StoredArtifacts, quotas: Quotas, limits: Limits, clock: Clock
    ) -> None:
        self._stored = stored
        self._quotas = quotas
        self._limits = limits
        self._clock = clock

    async def add(self, id: str, principal: str, offset: int, data: bytes) -> None:
        try:
            for name in ("artifact_size", "stored_bytes"):
                if offset + len(data) > (limit := getattr(self._limits, name)):
                    raise InvalidRequest(f"the artifact exceeds the {name} limit of {limit} bytes")
            await self._quotas.take(principal, size=len(data))
        except InvalidRequest:
            if offset:  # The owner has no reference with which to release the earlier pieces.
                await self.abandon(id, principal)
            raise
        for start in range(0, len(data) or 1, PIECE):
            piece, until = data[start : start + PIECE], self._clock.now() + _ABANDON_AFTER
            await self._stored.add_piece(id, principal, offset + start, piece, until)
            if start + PIECE < len(data):
                await asyncio.sleep(0)  # SQLite's writes need not suspend.

    async def abandon(self, id: str, principal: str) -> None:
        await self._stored.abandon(id, principal)

    async def complete(self, artifact: ArtifactRow) -> None:
        await self._stored.complete(artifact)

    async def find(self, id: str, allowed: Callable[[ArtifactRow], bool]) -> ArtifactRow:
        """One that is not `allowed` is refused in the same words as one that does not exist."""
        found = await self._stored.get(id, self._clock.now()) if id.isprintable() else None
        if found is None or not allowed(found):
            raise ArtifactNotFound(f"there is no artifact {id[:80]!r}, or it has expired")
        return found

    async def release(self, artifact: ArtifactRow) -> None:
        await self._stored.release(artifact.id, artifact.principal)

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
        """It reads the store, since an upload may have gone through several connections."""
        digest = hashlib.sha256()
        async for piece in self.pieces(id, size):
            digest.update(piece)
        return digest.hexdigest()
