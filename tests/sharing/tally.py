"""Values that count what is done to them in each turn of the loop."""

import asyncio
import dataclasses
from collections import Counter

import pytest

from arcp.piecewise import pacing

COUNT = 3000  # With short steps, a value of this many items is large.
FEW = COUNT // 4


class Tally:
    current = None

    def __init__(self):
        self.alive = 0
        self._loop = asyncio.get_running_loop()
        self._turn = Counter()
        self._most = Counter()

    def add(self, what):
        if not self._turn:
            self._loop.call_soon(self._turn.clear)
        self._turn[what] += 1
        self._most[what] = max(self._most[what], self._turn[what])

    def most(self, what):
        """The most in one turn. It fails if there were none."""
        assert self._most[what]
        return self._most[what]


@dataclasses.dataclass
class Item:
    n: int

    def __post_init__(self):
        self.tally = Tally.current
        if self.tally:
            self.tally.alive += 1
            self.tally.add("made")

    def __del__(self):
        if Tally.current and getattr(self, "tally", None) is Tally.current:
            self.tally.alive -= 1
            self.tally.add("freed")


def items():
    return [{"n": number} for number in range(COUNT)]


@pytest.fixture
async def tally(monkeypatch):
    monkeypatch.setattr(Tally, "current", Tally())
    return Tally.current


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(pacing, "STEP", 2048)
