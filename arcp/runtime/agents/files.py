"""`ctx.fs`: files under a lease."""

import errno
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO, cast

from arcp import globs
from arcp import lease as leases
from arcp.errors import InvalidRequest, PermissionDenied
from arcp.runtime.agents.awaiting import needs_await
from arcp.runtime.agents.paths import open_without_links
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules import targets

PathLike = str | os.PathLike[str]

_SHALLOW = 32
_BLOCK = 1024**2


class Files:
    """`ctx.fs`. Each call resolves its path, checks the lease, and then does the work in a thread.

    A refusal is an `ARCPError`; what the file system itself refuses is the usual `OSError`.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lease = job.row.spec.lease or {}

    @needs_await
    async def read_bytes(self, path: PathLike) -> bytes:
        """The whole of a regular file, under `fs.read`."""
        await self._job.keep_pace()
        with await self._operation("fs.read", path, self._budget()) as operation:
            data = await self._job.in_thread(_read, operation.target)
            operation.result = {"bytes": len(data)}
        return data

    @needs_await
    async def read_text(
        self, path: PathLike, encoding: str = "utf-8", errors: str = "strict"
    ) -> str:
        """As `read_bytes`, decoded. Line endings stay as they are."""
        return (await self.read_bytes(path)).decode(encoding, errors)

    @needs_await
    async def write_bytes(self, path: PathLike, data: bytes) -> None:
        """Replace a file's content, under `fs.write`.

        Missing directories are made where the lease covers them.
        """
        await self._job.keep_pace()
        with await self._operation("fs.write", path) as operation:
            may_make = partial(leases.allows, self._lease, "fs.write")
            await self._job.in_thread(_write, operation.target, memoryview(data), may_make)
            operation.result = {"bytes": len(data)}

    @needs_await
    async def write_text(self, path: PathLike, text: str, encoding: str = "utf-8") -> None:
        """As `write_bytes`, encoded. Line endings stay as they are."""
        await self.write_bytes(path, text.encode(encoding))

    @needs_await
    async def glob(self, pattern: PathLike) -> list[str]:
        """The regular files that match and that the lease lets it read, sorted. Follows no link."""
        await self._job.keep_pace()
        wanted = targets.path_pattern(os.fspath(pattern))
        with _Search(self._job, wanted, self._budget()) as operation:
            found = await self._job.in_thread(lambda: sorted(self._walk(wanted)))
            operation.result = {"files": len(found)}
        return found

    async def _operation(
        self, namespace: str, path: PathLike, budget: leases.Budget | None = None
    ) -> Operation:
        """A deep path is resolved in a thread. Any other takes less time than the handover."""
        path, resolved = os.fspath(path), False
        if path.count("/") > _SHALLOW:
            with suppress(InvalidRequest):  # The operation refuses it again, and logs that.
                path, resolved = await self._job.in_thread(targets.canonical, namespace, path), True
        return Operation(self._job, namespace, path, budget=budget, canonical=resolved)

    def _budget(self) -> leases.Budget | None:
        """What a read is checked against, if that is not what remains now."""
        return None

    def _walk(self, pattern: str) -> Iterator[str]:
        granted = self._lease.get("fs.read", ())
        directories = [_root_of(pattern)]
        while directories and not self._job.over:
            with suppress(OSError), os.scandir(directories.pop()) as entries:
                for entry in entries:
                    path = entry.path.replace(os.sep, "/")
                    if entry.is_dir(follow_symlinks=False):
                        if globs.may_match_below(pattern, path) and _reaches(granted, path):
                            directories.append(path)
                    elif (
                        entry.is_file(follow_symlinks=False)
                        and globs.any_matches((pattern,), path, globs.Effort())
                        and leases.allows(self._lease, "fs.read", path)
                    ):
                        yield path


class _Search(Operation):
    """Allowed if the lease reaches anywhere below the pattern's root."""

    def __init__(self, job: Job, pattern: str, budget: leases.Budget | None) -> None:
        args = {"glob": ascii(pattern)[1:-1]}
        super().__init__(job, "fs.read", _root_of(pattern), args=args, budget=budget)
        self._granted = (job.row.spec.lease or {}).get("fs.read", ())

    def check(self) -> None:
        if not _reaches(self._granted, self.target):
            super().check()


def _root_of(pattern: str) -> str:
    return pattern.partition("*")[0].rpartition("/")[0] or "/"


def _reaches(granted: Sequence[str], directory: str) -> bool:
    effort = globs.Effort()
    return any(globs.may_match_below(pattern, directory, effort) for pattern in granted)


async def blocks_of(job: Job, real_path: str) -> AsyncIterator[bytes]:
    with _open(real_path, os.O_RDONLY, "rb", lambda _: False) as file:
        while block := await job.in_thread(file.read, _BLOCK):
            yield block


def _read(path: str) -> bytes:
    with _open(path, os.O_RDONLY, "rb", lambda _: False) as file:
        return file.read()


def _write(path: str, data: memoryview, may_make: Callable[[str], bool]) -> None:
    with _open(path, os.O_WRONLY | os.O_CREAT, "wb", may_make) as file:
        file.truncate()
        file.write(data)


def _open(path: str, flags: int, mode: str, may_make: Callable[[str], bool]) -> BinaryIO:
    try:
        descriptor = open_without_links(path, flags, may_make)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR) and targets.real_path(path) != path:
            raise PermissionDenied(f"{path!r} became a link after it was checked") from None
        raise OSError(error.errno, error.strerror, path) from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):  # A pipe or a device could block for ever.
        os.close(descriptor)
        raise OSError(errno.EISDIR if os.path.isdir(path) else errno.EINVAL, "Not a file", path)
    return cast(BinaryIO, os.fdopen(descriptor, mode))
