"""A runtime for three principals, with an agent whose jobs end one by one, when a test says so."""

import asyncio

import arcp
from tests.support.waiting import until

PRINCIPALS = ("alice", "bob", "carol")


def runtime_for_all(**settings):
    return arcp.Runtime(tokens={name: name for name in PRINCIPALS}, **settings)


class Turnstile:
    def __init__(self):
        self.started = []
        self.most = 0
        self._inside = {}
        self._open = False

    @property
    def inside(self):
        return list(self._inside)

    async def hold(self, name: str):
        self.started.append(name)
        self._inside[name] = leave = asyncio.Event()
        self.most = max(self.most, len(self._inside))
        try:
            await (asyncio.sleep(0.002) if self._open else leave.wait())
        finally:
            del self._inside[name]
        return name

    async def has_started(self, count):
        await until(lambda: len(self.started) >= count)

    def let_out(self, name):
        self._inside[name].set()

    async def turn(self, times=1):
        """Let the oldest out, and wait for the next to start. Returns those that did."""
        before = len(self.started)
        for number in range(times):
            self.let_out(self.inside[0])
            await self.has_started(before + number + 1)
        return self.started[before:]

    def open(self):
        self._open = True
        for leave in self._inside.values():
            leave.set()


async def submit_all(session, agent, names, **options):
    return await asyncio.gather(*(session.submit(agent, name, **options) for name in names))


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def owners(names):
    return "".join(name[0] for name in names)
