"""What a check is, and the ways it ends other than by passing."""

import asyncio
import enum
import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Fixture = TypeVar("Fixture")

_SLICE = 0.02


class Level(enum.StrEnum):
    MUST = "MUST"  # the text requires it, by keyword or by defining the exchange
    SHOULD = "SHOULD"
    ROBUST = "ROBUST"  # beyond the text, but users are hurt without it


class Spec(enum.StrEnum):
    """A text that a rule stands in, the newest first. v1.1 takes over nothing from v1.0 by name."""

    V1_1 = "v1.1"
    V1_0 = "v1.0"
    RFC1 = "RFC-0001"
    NONE = "none"  # the ROBUST checks


class Failure(Exception):
    """The peer did not do what the check expected."""

    def __init__(self, expected: str, came: str) -> None:
        super().__init__(f"expected {expected}; came {came}")
        self.expected = expected
        self.came = came


class Skip(Exception):
    """The check does not apply to this peer, or cannot be staged against it."""


class Crowded(Skip):
    """The peer has no room for another session, perhaps only because checks run side by side."""


class Unusable(Exception):
    """No check can run: the peer is unreachable, or refuses every handshake."""


@dataclass(frozen=True)
class Check(Generic[Fixture]):
    """It cites a text only if that text alone asks for all that it tests, at its level."""

    id: str
    level: Level
    sections: tuple[str, ...]
    run: Callable[[Fixture], Awaitable[None]]
    waits: bool  # it sits out one of the peer's timers, so it should start early

    @property
    def title(self) -> str:
        return (inspect.getdoc(self.run) or self.id).splitlines()[0]

    @property
    def specs(self) -> set[Spec]:
        return {Spec(section.split()[0]) for section in self.sections} or {Spec.NONE}

    @property
    def basis(self) -> Spec:
        """The newest text that has its rule. Reports group by it."""
        return next(spec for spec in Spec if spec in self.specs)


class Catalogue(Generic[Fixture]):
    """The checks for one role. Call it to get a decorator that adds one."""

    def __init__(self) -> None:
        self.checks: list[Check[Fixture]] = []

    def __call__(
        self, id: str, level: Level, *sections: str, waits: bool = False
    ) -> Callable[[Callable[[Fixture], Awaitable[None]]], None]:
        return lambda run: self.checks.append(Check(id, level, sections, run, waits))


async def linger(seconds: float) -> None:
    """Give a stray frame time to come. In slices, so that a stall here cannot use the time up."""
    for _ in range(round(seconds / _SLICE)):
        await asyncio.sleep(_SLICE)


def show(value: object, limit: int = 300) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text)} characters)"


def require(holds: object, expected: str, came: object) -> None:
    if not holds:
        raise Failure(expected, came if isinstance(came, str) and came else show(came))


def same(what: str, came: object, expected: object) -> None:
    if came != expected or isinstance(came, bool) != isinstance(expected, bool):
        raise Failure(f"{what} to be {show(expected)}", show(came))
