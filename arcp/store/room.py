"""Keeping room on the disk for a SQLite store to delete with.

A deletion is a write: it goes to the WAL, and the WAL is reused only once the file has taken all
that it holds. So the store stops growing while both still fit. Against other programs that fill
the disk it also keeps a file of ballast, and gives that up when a deletion fails.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from arcp.store.database import StoreError

_KIB, _MIB = 1024, 1024**2
CACHE = 4 * _MIB  # The system caches the file too.
WAL_KEPT = 16 * _MIB
_BALLAST = 6 * _MIB  # The WAL gathers 4 MiB before the file has to take them.
_SHARE = 8  # On a small disk, each reserve is at most this fraction of it.
_SMALL_GROWTH = 32 * _KIB  # Such as a job's end, without which that job would never expire.
_TIGHT = 64 * _MIB
_LEAST_SLACK, _MOST_SLACK = 5 * _MIB, 512 * _MIB


class Room:
    """It is for the file at `path`, or for the temporary file of a store in memory."""

    def __init__(self, path: Path | None) -> None:
        self.tight = False  # The disk is nearly full.
        self._path = path
        self._directory = _temporary_directory() if path is None else path.parent
        self._ballast: BinaryIO | None = None
        self._ballast_size = 0

    def capacity(self, size: int) -> int:
        """The bytes that a database of `size` could take once it has deleted all that it holds."""
        return self._usable(min(self._within_reach(size), _largest_file()))

    def largest_value(self, size: int) -> int:
        copies = 1 if self._path is None else 2  # It is in the WAL too.
        return self._usable(min(self._within_reach(size) // copies, _largest_file()))

    def _within_reach(self, size: int) -> int:
        """Where others have left no room at all, no write is to blame, and each one waits."""
        total, free = self._disk()
        if free < self._reserve(_MIB):
            return total
        if self._path is None:
            own = (size if size > CACHE else 0) - CACHE  # The cache may spill at any time.
        else:
            own = self._length("") + self._length("-wal")
        reserves = self._reserve(WAL_KEPT) + self._reserve(_BALLAST) - self._ballast_size
        return own + free - reserves

    def _usable(self, room: int) -> int:
        """The rest is for the rows around the values, a commit under way, and the other jobs."""
        return max(0, room - min(max(room // _SHARE, _LEAST_SLACK), _MOST_SLACK))

    @property
    def free(self) -> int:
        return self._disk()[1]

    @property
    def wal_is_too_long(self) -> bool:
        return self._length("-wal") > self._reserve(WAL_KEPT)

    def require(self, size: int, growth: int) -> None:
        """Raises unless the database may take `size` bytes, with a commit that adds `growth`."""
        spare = self.measure(size, growth)
        if self.tight and spare < self._reserve(_MIB) // (1 if growth > _SMALL_GROWTH else 2):
            raise StoreError("the store failed: its disk is full, but for the room to delete")
        if self._path is not None or size > CACHE:
            self.keep_ballast()

    def measure(self, size: int, growth: int = 0) -> int:
        """Set `tight`, and return the bytes that are left beside the reserves."""
        if self._path is None and size <= CACHE:
            self.tight = False
            return sys.maxsize
        (total, free), largest_file = self._disk(), _largest_file()
        share = min(total, largest_file) // _SHARE
        wal_needed = min(WAL_KEPT, share)
        if self._path is None:
            unwritten, wal = CACHE, 0
        else:
            unwritten = max(0, size - self._length(""))
            wal, wal_needed = self._length("-wal"), max(wal_needed, growth)
        free -= unwritten + max(0, wal_needed - wal)
        spare = min(free - (min(_BALLAST, share) - self._ballast_size), largest_file - size)
        self.tight = spare < _TIGHT
        return spare

    def keep_ballast(self) -> None:
        if self._ballast_size:
            return
        size = self._reserve(_BALLAST)
        try:
            ballast = self._open_ballast()
            if os.fstat(ballast.fileno()).st_size < size:
                if self.free < 2 * size:
                    return
                _allocate(ballast, size)
            self._ballast_size = size
        except OSError:
            self.drop_ballast()

    def drop_ballast(self) -> None:
        self._ballast_size = 0
        with suppress(OSError):
            if self._ballast is not None:
                self._ballast.truncate(0)
            elif self._path is not None:
                os.truncate(f"{self._path}-reserve", 0)

    def close(self) -> None:
        """A file's ballast stays, since the next start may need it."""
        if self._ballast is not None:
            self._ballast.close()

    def _open_ballast(self) -> BinaryIO:
        if self._ballast is None and self._path is None:
            self._ballast = tempfile.TemporaryFile(buffering=0, dir=self._directory)  # noqa: SIM115
        elif self._ballast is None:
            descriptor = os.open(f"{self._path}-reserve", os.O_CREAT | os.O_WRONLY, 0o600)
            self._ballast = os.fdopen(descriptor, "wb", buffering=0)
        return self._ballast

    def _reserve(self, most: int) -> int:
        return min(most, min(self._disk()[0], _largest_file()) // _SHARE)

    def _disk(self) -> tuple[int, int]:
        """Its size and its free bytes. Some file systems tell neither."""
        with suppress(OSError):
            if (usage := shutil.disk_usage(self._directory)).total:
                return usage.total, usage.free
        return sys.maxsize, sys.maxsize

    def _length(self, suffix: str) -> int:
        try:
            return os.stat(f"{self._path}{suffix}").st_size
        except OSError:
            return 0


def _allocate(file: BinaryIO, size: int) -> None:
    if sys.platform == "linux":
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.seek(0)
        file.write(os.urandom(size))  # Zeros could be compressed away.


def _largest_file() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def _temporary_directory() -> Path:
    """The one that SQLite chooses."""
    names = [os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR")]
    names += ["/var/tmp", "/usr/tmp", "/tmp"] if os.name == "posix" else [tempfile.gettempdir()]
    usable = (name for name in names if name and os.access(name, os.W_OK | os.X_OK))
    return Path(next(usable, "."))
