"""The runtime's side of `launcher.py`."""

import asyncio
import errno
import marshal
import os
import socket
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from arcp import forks
from arcp.errors import InvalidRequest

SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "launcher.py")

_CREDENTIALS = struct.Struct("iII")
_DESCRIPTOR = struct.Struct("i")


def is_possible() -> bool:
    """A frozen app has no Python to run the launcher with, nor has a host such as uWSGI."""
    name = os.path.basename(sys.executable or "").lower()
    has_python = "py" in name and not getattr(sys, "frozen", False)
    return os.name == "posix" and has_python and os.path.isfile(SCRIPT)


def own_variables() -> dict[str, str]:
    """All that the launcher gets of the runtime's environment. Some Pythons need it to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


@dataclass(frozen=True, slots=True)
class Orders:
    argv: Sequence[str]
    cwd: str | None
    env: Mapping[str, str]

    def __post_init__(self) -> None:
        for name, value in self.env.items():
            if "=" in name or "\0" in name + value:
                raise InvalidRequest(f"a program's environment cannot have the variable {name!r}")

    def encode(self, lifeline: int | None) -> bytes:
        argv = list(map(os.fsencode, self.argv))
        env = {os.fsencode(name): os.fsencode(value) for name, value in self.env.items()}
        env.pop(b"", None)  # A runtime can inherit this name, but Python cannot pass it on.
        cwd = None if self.cwd is None else os.fsencode(self.cwd)
        return marshal.dumps((argv, cwd, env, lifeline))


def _fill_standard_streams() -> None:
    """A descriptor with the number of a closed one could not be passed, as a pipe goes there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


class _FarEnd(socket.socket):
    """A fork that kept it would keep a start waiting."""

    def fileno(self) -> int:
        """uvloop may fork for the launcher itself. Only then is it inheritable."""
        descriptor = super().fileno()
        if descriptor >= 0 and os.get_inheritable(descriptor):
            raise ValueError("it is being passed on")
        return descriptor


class Gate:
    """A socket to a launcher, which waits there until it gets its orders or the socket closes."""

    def __init__(self, kill: Callable[[], object]) -> None:
        self._kill = kill
        _fill_standard_streams()
        self._ours, theirs = socket.socketpair()
        self._theirs = forks.withhold(_FarEnd(fileno=theirs.detach()))
        forks.withhold(self._ours).setblocking(False)
        self.descriptor = self._theirs.fileno()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._ours.close()
        self._theirs.close()

    def command(self, script: str = SCRIPT, ports: Sequence[int] = ()) -> list[str]:
        if ports:
            self._ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        return [sys.executable, "-I", "-S", "-B", script, *map(str, [self.descriptor, *ports])]

    def note_started(self) -> None:
        self._theirs.close()

    async def ready(self) -> tuple[int, list[socket.socket]] | None:
        """The process id and the listeners of a launcher with ports. `None` if it never ran."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._ours.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._ours.fileno())
        sign, extras, _, _ = self._ours.recvmsg(1, 1024, socket.MSG_CMSG_CLOEXEC)
        if not sign:
            return None
        by_kind = {kind: data for _, kind, data in extras}
        if not (descriptors := by_kind.get(socket.SCM_RIGHTS)):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        listeners = [socket.socket(fileno=fd) for (fd,) in _DESCRIPTOR.iter_unpack(descriptors)]
        return _CREDENTIALS.unpack(by_kind[socket.SCM_CREDENTIALS])[0], listeners

    async def open(self, orders: bytes) -> None:
        """Raises the `OSError` of a program that cannot be run."""
        loop, report = asyncio.get_running_loop(), b""
        try:
            await loop.sock_sendall(self._ours, orders)
            self._ours.shutdown(socket.SHUT_WR)
            while more := await loop.sock_recv(self._ours, 8192):
                report += more
        except OSError:
            pass  # The launcher has died, and its exit status will say so.
        except asyncio.CancelledError:
            self._kill()  # No hand-over waits for a program that is not known to run.
            raise
        if report:
            code, _, culprit = report.partition(b" ")
            raise OSError(int(code), os.strerror(int(code)), os.fsdecode(culprit))
