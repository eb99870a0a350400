"""Moving artifacts, a piece to a request, so that a transfer survives a reconnect."""

import hashlib
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from arcp import file_names, pieces
from arcp.client.exchange import Exchange
from arcp.client.pending import Request
from arcp.errors import Cancelled, InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.values import ArtifactRef, artifact_id
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import WHOLE_ARTIFACTS

OnProgress = Callable[[int, int | None], object] | None

_IN_FLIGHT = 4
_SLOWEST_HASHING = 20 * 1024 * 1024  # bytes a second: the runtime checks the whole at the end


async def put(
    exchange: Exchange,
    source: pieces.Source,
    content_type: str | None,
    ttl: float | None,
    name: str | None,
    on_progress: OnProgress,
) -> ArtifactRef:
    exchange.require(features.ARTIFACTS, "artifacts")
    if name is not None:
        exchange.require(features.TEAMS, "an artifact's name")
    if features.TEAMS in exchange.terms.features:
        name = file_names.chosen(name, source)
    id, digest, offset = new_id("art"), hashlib.sha256(), 0
    whole = WHOLE_ARTIFACTS in exchange.terms.features
    size = exchange.terms.max_frame_size // 2
    size = size if whole else min(pieces.PIECE, size)
    sent: deque[Request] = deque()
    try:
        async with aclosing(pieces.split(source, size)) as parts:
            async for data, more in parts:
                if whole and more:
                    raise InvalidRequest(f"this runtime takes no artifact of over {size} bytes")
                digest.update(data)
                piece = m.PutArtifact(data, id, offset, more)
                offset += len(data)
                timeout = exchange.request_timeout
                if not more:
                    piece.content_type = content_type or pieces.guess_content_type(source)
                    piece.sha256, piece.ttl_sec, piece.name = digest.hexdigest(), ttl, name
                    timeout += offset / _SLOWEST_HASHING
                request = exchange.new_request(piece, timeout=timeout)
                exchange.start(request)
                sent.append(request)
                while len(sent) > (_IN_FLIGHT if more else 0):
                    stored: m.ArtifactStored = await exchange.table.wait(sent.popleft())
                    if on_progress is not None:
                        on_progress(stored.size, None)
    finally:
        for request in sent:
            exchange.table.give_up(request, Cancelled("the upload was given up"))
    return ArtifactRef(stored.uri, digest.hexdigest(), offset, stored.content_type)


async def fetch(
    exchange: Exchange, ref: ArtifactRef, on_progress: OnProgress
) -> AsyncGenerator[bytes, None]:
    exchange.require(features.ARTIFACTS, "artifacts")
    first: m.ArtifactData = await exchange.call(m.FetchArtifact(artifact_id(ref)))

    async def unverified() -> AsyncGenerator[bytes, None]:
        piece, offset = first, 0
        while True:
            offset += len(piece.data)
            if on_progress is not None:
                on_progress(offset, first.size)
            yield piece.data
            if offset >= first.size:
                return
            piece = await exchange.call(m.FetchArtifact(artifact_id(ref), offset))
            if not piece.data:
                raise InternalError(f"artifact {ref.uri} ends at {offset} of {first.size} bytes")

    async with aclosing(pieces.verified(unverified(), ref.sha256 or first.sha256, ref.uri)) as data:
        async for block in data:
            yield block
