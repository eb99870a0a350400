"""Keeping SIGTERM and SIGINT from an ASGI server, until the runtimes in it are ready for them.

A server that has had such a signal closes its WebSockets, and only then ends the lifespan.
"""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

_STOPS = (signal.SIGTERM, signal.SIGINT)


class Delay:
    """One runtime's claim on the signals. It does nothing off the main thread, which gets none.

    `asked` is set by the first signal, and `hurried` by a SIGINT after it. A further SIGTERM does
    not hurry, since a worker gets one from its supervisor and one from its server's own master.
    """

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.asked = asyncio.Event()
        self.hurried = asyncio.Event()
        self._ended = threading.current_thread() is not threading.main_thread()

    def claim(self) -> None:
        """Call it at each request: a server may set up its signals after the lifespan's start."""
        if not self._ended:
            _gate.add(self)

    def end(self) -> None:
        """The server gets its signal when the last delay has ended."""
        if not self._ended:
            self._ended = True
            _gate.remove(self)


class _Gate:
    """A process has one set of handlers, so its runtimes share them."""

    def __init__(self) -> None:
        self._delays: list[Delay] = []
        self._handlers: dict[int, Any] = {}
        self._wakeups: _Wakeups | None = None
        self._kept: int | None = None

    def add(self, delay: Delay) -> None:
        if delay in self._delays:
            return
        self._delays.append(delay)
        if self._kept is not None:
            delay.asked.set()
        if len(self._delays) > 1:
            return
        for number in _STOPS:
            if signal.getsignal(number) not in (None, signal.SIG_IGN, self._on_signal):
                self._handlers[number] = signal.signal(number, self._on_signal)
        if os.name == "posix":
            self._wakeups = _Wakeups(delay.loop, self._keeps)

    def remove(self, delay: Delay) -> None:
        if delay in self._delays:
            self._delays.remove(delay)
            if not self._delays:
                self._open()

    def _keeps(self, number: int) -> bool:
        return number in _STOPS and signal.getsignal(number) == self._on_signal

    def _open(self) -> None:
        if self._wakeups is not None:
            self._wakeups.close()
            self._wakeups = None
        for number, handler in self._handlers.items():
            if self._keeps(number):
                signal.signal(number, handler)
        kept, self._kept = self._kept, None
        if kept is None:
            return
        if signal.getsignal(kept) is self._handlers[kept]:
            signal.raise_signal(kept)
        else:
            self._pass_on(kept, None)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not any(delay.loop.is_running() for delay in self._delays):
            self._pass_on(number, frame)
        elif self._kept is None:
            self._kept = number
            self._tell(lambda delay: delay.asked)
        elif number == signal.SIGINT:
            self._tell(lambda delay: delay.hurried)
            self._pass_on(number, frame)  # An agent may be blocking the loop.

    def _tell(self, event_of: Callable[[Delay], asyncio.Event]) -> None:
        for delay in self._delays:
            with suppress(RuntimeError):  # Its loop has closed.
                delay.loop.call_soon_threadsafe(event_of(delay).set)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        """Go straight to the server's handler, past any that has since wrapped ours."""
        if callable(handler := self._handlers[number]):
            handler(number, frame)
        else:
            signal.signal(number, handler)
            signal.raise_signal(number)


class _Wakeups:
    """A handler from `loop.add_signal_handler` is called by way of the wakeup fd alone.

    So this stands in for that descriptor, and passes on all but the signals that are `kept`.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, kept: Callable[[int], bool]) -> None:
        self._loop, self._kept = loop, kept
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._theirs = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        loop.add_reader(self._reader.fileno(), self._forward)

    def _forward(self) -> None:
        with suppress(OSError):
            others = bytes(one for one in self._reader.recv(4096) if not self._kept(one))
            if others and self._theirs != -1:
                os.write(self._theirs, others)

    def close(self) -> None:
        current = signal.set_wakeup_fd(-1)
        with suppress(OSError, ValueError):  # Its owner has closed it.
            signal.set_wakeup_fd(self._theirs if current == self._writer.fileno() else current)
        self._forward()
        self._loop.remove_reader(self._reader.fileno())
        self._reader.close()
        self._writer.close()


_gate = _Gate()
