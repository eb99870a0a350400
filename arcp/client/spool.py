"""A job's events from the first, in bounded memory: older ones spill to a temporary file.

The spools of one event loop share a bound too, and small ones share files, so that many handles
take neither much memory nor many descriptors.
"""

import asyncio
import threading
import weakref
from bisect import bisect_right
from collections import OrderedDict, deque
from contextlib import suppress
from typing import IO, NamedTuple

import msgspec

from arcp.wire.messages import JobEvent

_MEMORY_LIMIT = 1024 * 1024
_POOL_LIMIT = 16 * 1024 * 1024
_UNCOUNTED = 2048  # This much is about what the handle itself takes.
_SHARED_FILE_SIZE = 16 * 1024 * 1024  # A spool that has written this much gets a file of its own.
_HEADER = 4
_EVENT_OVERHEAD = 400  # its objects, and the envelope that its body keeps alive


class _File:
    """It is deleted with the last spool that has a block in it."""

    def __init__(self) -> None:
        import tempfile  # slow to import, and most jobs never get here

        self.size = 0
        self._file = tempfile.TemporaryFile(prefix="arcp-", buffering=0)  # noqa: SIM115
        self._turn = threading.Lock()  # A handle may be read in a thread after its loop has ended.
        weakref.finalize(self, _discard, self._file)

    def append(self, data: bytes) -> int:
        """Returns the offset. What a failed write left is written over by the next."""
        with self._turn:
            offset, rest = self._file.seek(self.size), memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += len(data)
        return offset

    def read(self, offset: int, size: int) -> bytes:
        with self._turn:
            self._file.seek(offset)
            data: bytes = self._file.read(size)
        if len(data) < size:
            raise OSError("the temporary file was cut short")
        return data


class _Block(NamedTuple):
    first: int  # This is the index of its first event.
    file: _File
    offset: int
    size: int


class _Pool:
    """When its spools hold too much together, the one that has held events longest spills."""

    def __init__(self) -> None:
        self._held = 0
        self._holders: OrderedDict[weakref.ref[Spool], int] = OrderedDict()
        self._dropped: deque[weakref.ref[Spool]] = deque()  # Any thread may drop a handle.
        self._file: weakref.ref[_File] | None = None

    def charge(self, spool: "Spool", size: int) -> None:
        """The spool may now hold `size` bytes in all."""
        while self._dropped:
            self._held -= self._holders.pop(self._dropped.popleft(), 0)
        while self._held > _POOL_LIMIT:
            holder, held = self._holders.popitem(last=False)
            self._held -= held
            if (oldest := holder()) is not None and oldest is not spool:
                with suppress(OSError):  # Its own limit still holds, and fails only its own job.
                    oldest.spill()
        holder = weakref.ref(spool, self._dropped.append)
        self._held += size - self._holders.get(holder, 0)
        self._holders[holder] = size

    def release(self, spool: "Spool") -> None:
        self._held -= self._holders.pop(weakref.ref(spool), 0)

    def shared_file(self) -> _File:
        file = self._file() if self._file else None
        if file is None or file.size >= _SHARED_FILE_SIZE:
            file = _File()
            self._file = weakref.ref(file)
        return file


_pools: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Pool] = weakref.WeakKeyDictionary()


def _current_pool() -> _Pool:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return _Pool()
    return _pools.get(loop) or _pools.setdefault(loop, _Pool())


class Spool:
    __slots__ = (
        "__weakref__",
        "_allowed",
        "_blocks",
        "_failure",
        "_own_file",
        "_pool",
        "_recent",
        "_recent_size",
        "_spilled",
        "_written",
    )

    def __init__(self) -> None:
        self._recent: list[JobEvent] = []
        self._recent_size = 0
        self._allowed = _UNCOUNTED  # It may hold this much before it tells its pool.
        self._spilled = 0
        self._written = 0
        self._blocks: list[_Block] = []
        self._pool: _Pool | None = None
        self._own_file: _File | None = None
        self._failure: str | None = None

    def append(self, event: JobEvent) -> None:
        """Raises `OSError` if the disk cannot take what memory may not."""
        # Spill before, not after: a reader that keeps up then never goes to the file.
        if self._recent_size > _MEMORY_LIMIT:
            self._spill_or_fail()
        self._recent.append(event)
        self._recent_size += len(event.body) + len(event.kind) + _EVENT_OVERHEAD
        if self._recent_size > self._allowed:
            self._allowed = self._recent_size + self._recent_size // 4
            self._pool = self._pool or _current_pool()
            self._pool.charge(self, self._allowed)

    def read(self, index: int) -> list[JobEvent]:
        """Some events from `index` on; none if there are none yet."""
        if index >= self._spilled:
            return self._recent[index - self._spilled :]
        first, file, offset, size = self._blocks[bisect_right(self._blocks, index, key=_first) - 1]
        data = memoryview(file.read(offset, size))
        start = int.from_bytes(data[:_HEADER]) + _HEADER
        block = []
        for kind, ts, length in msgspec.msgpack.decode(data[_HEADER:start]):
            block.append(JobEvent(kind, ts, msgspec.Raw(data[start : start + length])))
            start += length
        return block[index - first :]

    def _spill_or_fail(self) -> None:
        if self._failure is not None:  # an event was refused, and none may follow the hole
            raise OSError(self._failure)
        try:
            self.spill()
        except OSError as error:
            self._failure = str(error)
            raise

    def spill(self) -> None:
        """Move the events in memory to disk. A failure leaves them where they are."""
        assert self._pool is not None
        if self._own_file is None and self._written >= _SHARED_FILE_SIZE:
            self._own_file = _File()
        file = self._own_file or self._pool.shared_file()
        # A table of contents comes first, and then the bodies as they are.
        contents = msgspec.msgpack.encode([(e.kind, e.ts, len(e.body)) for e in self._recent])
        bodies = [event.body for event in self._recent]
        data = b"".join([len(contents).to_bytes(_HEADER), contents, *bodies])
        self._blocks.append(_Block(self._spilled, file, file.append(data), len(data)))
        self._written += len(data)
        self._spilled += len(self._recent)
        self._recent, self._recent_size, self._allowed = [], 0, _UNCOUNTED
        self._pool.release(self)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):
        file.close()


def _first(block: _Block) -> int:
    return block.first
