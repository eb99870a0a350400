"""Large data as a stream of bounded pieces, to and from files, never held whole."""

import hashlib
import mimetypes
import os
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from pathlib import Path

from arcp import threads
from arcp.errors import InternalError, InvalidRequest
from arcp.ids import new_id

PIECE = 256 * 1024

Source = bytes | bytearray | memoryview | str | os.PathLike[str] | AsyncIterable[bytes]


def guess_content_type(source: Source) -> str:
    if isinstance(source, str):
        return "text/plain; charset=utf-8"
    guessed = mimetypes.guess_type(source)[0] if isinstance(source, os.PathLike) else None
    return guessed or "application/octet-stream"


async def split(source: Source, size: int = PIECE) -> AsyncGenerator[tuple[bytes, bool], None]:
    """Pieces of `size` bytes, each with whether more follow. There is always a last one."""
    held = bytearray()
    async with aclosing(_blocks(source, size)) as blocks:
        async for block in blocks:
            for start in range(0, len(block), size):
                held += block[start : start + size]
                if len(held) > size:
                    yield bytes(held[:size]), True
                    del held[:size]
    yield bytes(held), False


async def _blocks(source: Source, size: int) -> AsyncGenerator[memoryview, None]:
    if isinstance(source, str):
        yield memoryview(source.encode())
    elif isinstance(source, bytes | bytearray | memoryview):
        yield memoryview(source).cast("B")
    elif isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            while block := await threads.run(file.read, 4 * size):
                yield memoryview(block)
    elif isinstance(source, AsyncIterable):
        async for block in source:
            yield memoryview(block.encode() if isinstance(block, str) else block)
    else:
        raise InvalidRequest(
            f"an artifact is bytes, a Path or an async iterable, not {type(source).__name__}"
        )


async def verified(
    pieces: AsyncGenerator[bytes, None], sha256: str | None, uri: str
) -> AsyncGenerator[bytes, None]:
    """The same pieces; raises after the last if their hash is not `sha256`."""
    digest = hashlib.sha256()
    async with aclosing(pieces):
        async for piece in pieces:
            digest.update(piece)
            yield piece
    if sha256 is not None and digest.hexdigest() != sha256.lower():
        raise InternalError(f"artifact {uri} does not match its sha256", retryable=False)


async def save(
    pieces: AsyncGenerator[bytes, None], path: str | os.PathLike[str], *, as_file: bool = False
) -> Path:
    """Write `pieces` to `path`, which appears whole or not at all.

    A link is followed, and a device or a pipe written to. With `as_file` each is replaced.
    """
    target = Path(path)
    direct = not as_file and target.exists() and not target.is_file()
    final = target if as_file else target.resolve()
    partial = target if direct else final.with_name(f".{new_id('part')}")
    try:
        async with aclosing(pieces):
            with partial.open("wb") as file:
                async for piece in pieces:
                    await threads.run(file.write, piece)
        if not direct:
            partial.replace(final)
    except OSError as error:
        error.filename = str(target)
        raise
    finally:
        if not direct:
            partial.unlink(missing_ok=True)
    return target
