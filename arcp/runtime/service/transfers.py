"""A caller's uploads and downloads of artifacts."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import nullcontext, suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec import structs

from arcp import file_names
from arcp.clock import Clock
from arcp.errors import ARCPError, ArtifactNotFound, InvalidRequest
from arcp.ids import new_id
from arcp.pieces import PIECE
from arcp.runtime.core.artifacts import Artifacts
from arcp.runtime.rules import access, identity
from arcp.runtime.rules.caller import Caller
from arcp.store.listings import Listings
from arcp.store.rows import ArtifactRow
from arcp.units import seconds
from arcp.values import ARTIFACT_SCHEME, ArtifactRef
from arcp.wire import messages as m

BINARY = "application/octet-stream"

_ARTIFACT_ID = re.compile(r"art_[0-9A-Z]{26}")


class Transfers:
    def __init__(
        self, artifacts: Artifacts, listings: Listings, clock: Clock, default_ttl: float
    ) -> None:
        self._listings = listings
        self._artifacts = artifacts
        self._clock = clock
        self._default_ttl = default_ttl
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def put(self, caller: Caller, piece: m.PutArtifact) -> ArtifactRef:
        """Store one piece, and return the artifact so far. The last piece gives it its hash."""
        identity.require_current(caller.principal, self._clock.now())
        id, owner = piece.artifact_id or new_id("art"), caller.principal.name
        if not _ARTIFACT_ID.fullmatch(id):
            raise InvalidRequest("an artifact's id is art_ and a ULID")
        ttl = self._default_ttl if piece.ttl_sec is None else seconds(piece.ttl_sec, "ttl")
        name = None if piece.name is None else file_names.checked(piece.name)
        await self._artifacts.add(id, owner, piece.offset, piece.data)
        size, content_type = piece.offset + len(piece.data), piece.content_type or BINARY
        if piece.more:
            return ArtifactRef(ARTIFACT_SCHEME + id, None, size, content_type)
        sha256 = await self._artifacts.hash(id, size)
        if piece.sha256 is not None and piece.sha256.lower() != sha256:
            raise InvalidRequest(f"the data of artifact {id} does not match its sha256")
        await self._artifacts.complete(
            ArtifactRow(
                id=id,
                principal=owner,
                job_id=None,
                content_type=content_type,
                size=size,
                sha256=sha256,
                expires_at=self._clock.now() + ttl,
                name=name,
            )
        )
        return ArtifactRef(ARTIFACT_SCHEME + id, sha256, size, content_type)

    async def put_all(
        self, caller: Caller, data: AsyncIterable[bytes], whole: m.PutArtifact
    ) -> ArtifactRef:
        """Store a stream under the terms of `whole`. Nothing is left of one that fails."""
        id, offset, buffer = new_id("art"), 0, bytearray()
        piece = partial(structs.replace, whole, artifact_id=id)
        # Each write is a transaction, so a principal's streams must not queue many at once.
        turn = self._turns.setdefault(caller.principal.name, asyncio.Lock())
        has_stored = False
        try:
            async for some in data:
                buffer += some
                while len(buffer) > PIECE:
                    async with turn:
                        has_stored, full = True, bytes(buffer[:PIECE])
                        await self.put(caller, piece(data=full, offset=offset, more=True))
                    del buffer[:PIECE], full
                    offset += PIECE
            # The last piece of a long one waits for its hash, which must not hold up the rest.
            async with nullcontext() if offset else turn:
                has_stored = True
                return await self.put(caller, piece(data=bytes(buffer), offset=offset))
        except BaseException:
            if has_stored:
                with suppress(ARCPError):  # It would go within an hour anyway.
                    async with turn:
                        await self._artifacts.abandon(id, caller.principal.name)
            raise

    async def find(self, caller: Caller, id: str) -> ArtifactRow:
        try:
            return await self._artifacts.find(id, partial(access.may_read_artifact, caller))
        except ArtifactNotFound:
            # An approver knows the id only if the job's input or its question has shown it.
            name = caller.name if _ARTIFACT_ID.fullmatch(id) else None
            if name is None or not await self._listings.is_approver_of_artifact(name, id):
                raise
        return await self._artifacts.find(id, lambda _: True)

    async def read(self, found: ArtifactRow, offset: int) -> bytes:
        """The piece at `offset`, which is empty at the end."""
        return await self._artifacts.read(found, offset)

    def pieces(self, found: ArtifactRow) -> AsyncGenerator[bytes, None]:
        return self._artifacts.pieces(found.id, found.size)

    async def release(self, caller: Caller, id: str) -> None:
        found = await self.find(caller, id)
        access.require_release(caller, found)
        await self._artifacts.release(found)
