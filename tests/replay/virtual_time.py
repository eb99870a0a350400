"""An event loop on which waiting takes no time, so that a seed gives the same run each time."""

import asyncio
import selectors
import threading
import time
from collections import deque

_PATIENCE = 20  # A thread gets this many real seconds to block or to end.
_MOST_TURNS = 1_000_000


class Loop(asyncio.SelectorEventLoop):
    """It jumps to its next timer when nothing is ready and each of its threads is blocked."""

    def __init__(self):
        self.threads = Threads()
        self._now = 0.0
        self._turns = 0
        selector = selectors.DefaultSelector()
        self._poll, selector.select = selector.select, self._select
        super().__init__(selector)

    def time(self):
        return self._now

    def _select(self, timeout):
        self._turns += 1
        if self._turns == _MOST_TURNS:
            raise RuntimeError("the event loop spins")
        self.threads.wait_until_blocked()
        if timeout == 0:
            return []
        if not (events := self._poll(0)):
            if timeout is None:
                raise RuntimeError("the event loop has nothing left to wait for")
            self._now += timeout
        return events


class Clock:
    """The loop's time, for `Runtime(clock=)`."""

    def __init__(self, loop):
        self._loop = loop
        self._start = int(time.time())
        self.call_later = loop.call_later

    def now(self):
        return self._start + self._loop.time()


class Threads:
    """Stand-ins for `Thread` and `SimpleQueue` that count the threads which can run."""

    def __init__(self):
        self.running = 0
        self.changed = threading.Condition()

    def add(self, count):
        with self.changed:
            self.running += count
            self.changed.notify_all()

    def wait_until_blocked(self):
        if self.running:
            with self.changed:
                if not self.changed.wait_for(lambda: not self.running, _PATIENCE):
                    raise RuntimeError("a thread neither blocks nor ends")

    def thread(self, *, target, args, **options):
        def main():
            try:
                target(*args)
            finally:
                self.add(-1)

        self.add(1)
        return threading.Thread(target=main, **options)

    def queue(self):
        return _Queue(self)


class _Queue:
    def __init__(self, threads):
        self._threads = threads
        self._items = deque()
        self._awaited = False

    def put(self, item):
        with self._threads.changed:
            self._items.append(item)
            if self._awaited:
                self._awaited = False
                self._threads.add(1)

    def get(self, timeout=None):
        with self._threads.changed:
            if not self._items:
                self._awaited = True
                self._threads.add(-1)
                if not self._threads.changed.wait_for(lambda: self._items, _PATIENCE):
                    raise RuntimeError("a thread was left blocked")
            return self._items.popleft()
