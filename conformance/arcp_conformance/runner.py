"""Runs checks side by side, each under a timeout, and collects their verdicts."""

import asyncio
import enum
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from arcp_conformance.check import Check, Crowded, Failure, Fixture, Skip
from arcp_conformance.transcript import Transcript, masked

Fixture_co = TypeVar("Fixture_co", covariant=True)

# A whole check may take this many times as long as one wait.
_WAITS_PER_CHECK = 6


class Target(Protocol[Fixture_co]):
    """The peer under test."""

    @property
    def patience(self) -> float:
        """The longest that one wait may take."""

    def fixture(self, transcript: Transcript) -> AbstractAsyncContextManager[Fixture_co]: ...


class Verdict(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"


@dataclass
class Result:
    check: Check[Any]
    verdict: Verdict = Verdict.PASS
    seconds: float = 0
    reason: str = ""  # why it was skipped
    crowded: bool = False
    expected: str = ""
    came: str = ""
    frames: list[str] = field(default_factory=list)


async def run_check(check: Check[Fixture], target: Target[Fixture]) -> Result:
    result, transcript, started = Result(check), Transcript(), time.monotonic()
    try:
        async with target.fixture(transcript) as fixture:
            try:
                await _bounded(check, fixture, target.patience * _WAITS_PER_CHECK)
            except Failure:
                transcript.note("suite", "-", "the check fails here")
                raise
    except Skip as skip:
        result.verdict, result.reason = Verdict.SKIP, str(skip)
        result.crowded = isinstance(skip, Crowded)
    except Failure as failure:
        result.verdict, result.frames = Verdict.FAIL, transcript.lines()
        result.expected, result.came = masked(failure.expected), masked(failure.came)
    result.seconds = time.monotonic() - started
    return result


async def _bounded(check: Check[Fixture], fixture: Fixture, limit: float) -> None:
    try:
        async with asyncio.timeout(limit):
            await check.run(fixture)
    except TimeoutError:
        raise Failure(f"the check to end within {limit:g} s", "its timeout") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        # A frame of a shape that no check foresaw costs this verdict, not the whole run.
        raise Failure("frames of the specified shape", f"one that raised {error!r}") from error


async def run_checks(
    checks: Sequence[Check[Fixture]], target: Target[Fixture], at_once: int
) -> list[Result]:
    slots = asyncio.Semaphore(at_once)

    async def in_turn(check: Check[Fixture]) -> Result:
        async with slots:
            return await run_check(check, target)

    async with asyncio.TaskGroup() as group:
        slowest_first = sorted(checks, key=lambda check: not check.waits)
        tasks = {check.id: group.create_task(in_turn(check)) for check in slowest_first}
    results = [tasks[check.id].result() for check in checks]
    if at_once > 1 and any(result.crowded for result in results):
        # A refused resume fails its check, and may be due to the same cap.
        for place, result in enumerate(results):
            if result.crowded or result.verdict == Verdict.FAIL:
                results[place] = await run_check(result.check, target)
    return results
