"""A job's events from the first, in bounded memory: older ones spill to a temporary file."""

import weakref
from bisect import bisect_right
from contextlib import suppress
from typing import IO

import msgspec

from arcp.wire.messages import JobEvent

_MEMORY_LIMIT = 1024 * 1024
_HEADER = 4
_EVENT_OVERHEAD = 400  # its objects, and the envelope that its body keeps alive


class Spool:
    __slots__ = (
        "__weakref__",
        "_blocks",
        "_failure",
        "_file",
        "_recent",
        "_recent_size",
        "_spilled",
    )

    def __init__(self) -> None:
        self._recent: list[JobEvent] = []
        self._recent_size = 0
        self._spilled = 0
        self._blocks: list[tuple[int, int, int]] = []  # first index, file offset, size
        self._file: IO[bytes] | None = None
        self._failure: str | None = None

    def append(self, event: JobEvent) -> None:
        """Raises `OSError` if the disk cannot take what memory may not."""
        # Spill before, not after: a reader that keeps up then never goes to the file.
        if self._recent_size > _MEMORY_LIMIT:
            self._spill()
        self._recent.append(event)
        self._recent_size += len(event.body) + _EVENT_OVERHEAD

    def read(self, index: int) -> list[JobEvent]:
        """Some events from `index` on; none if there are none yet."""
        if index >= self._spilled:
            return self._recent[index - self._spilled :]
        assert self._file is not None
        first, offset, size = self._blocks[bisect_right(self._blocks, index, key=_first) - 1]
        self._file.seek(offset)
        data = memoryview(self._file.read(size))
        start = int.from_bytes(data[:_HEADER]) + _HEADER
        block = []
        for kind, ts, length in msgspec.msgpack.decode(data[_HEADER:start]):
            block.append(JobEvent(kind, ts, msgspec.Raw(data[start : start + length])))
            start += length
        return block[index - first :]

    def _spill(self) -> None:
        if self._failure is not None:  # an event was refused, and none may follow the hole
            raise OSError(self._failure)
        try:
            self._write_recent()
        except OSError as error:
            self._failure = str(error)
            raise

    def _write_recent(self) -> None:
        if self._file is None:
            import tempfile  # slow to import, and most jobs never get here

            self._file = tempfile.TemporaryFile(prefix="arcp-")  # noqa: SIM115
            weakref.finalize(self, _discard, self._file)
        # A table of contents, then the bodies as they are: a large one is not copied.
        contents = msgspec.msgpack.encode([(e.kind, e.ts, len(e.body)) for e in self._recent])
        offset = self._file.seek(0, 2)
        self._file.write(len(contents).to_bytes(_HEADER) + contents)
        self._file.writelines(event.body for event in self._recent)
        self._file.flush()
        self._blocks.append((self._spilled, offset, self._file.tell() - offset))
        self._spilled += len(self._recent)
        self._recent, self._recent_size = [], 0


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # a full disk refuses the buffer once more
        file.close()


def _first(block: tuple[int, int, int]) -> int:
    return block[0]
