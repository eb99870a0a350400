"""Schedules, as they are registered."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from msgspec import json, structs

from arcp import labels
from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.rules import fingerprints
from arcp.runtime.rules.cron import Cron
from arcp.runtime.rules.identity import Principal
from arcp.store.rows import JobRow
from arcp.units import moment
from arcp.values import ScheduleInfo
from arcp.wire import messages as m

Overlap = Literal["skip", "allow"]

_MOST = 1000  # One frame lists them all.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_OWN_LABELS = frozenset({"schedule", "tick"})
_SENSELESS = {
    "idempotency_key": "each tick makes a job of its own",
    "trace_id": "each tick begins a trace of its own",
    "start_at": "its cron line says when its jobs start",
    "delay": "its cron line says when its jobs start",
    "expires_at": "that time would pass; use expires_in",
}


@dataclass(frozen=True, slots=True)
class Schedule:
    name: str
    cron: Cron
    principal: Principal
    overlap: Overlap
    request: m.Submit

    def request_at(self, tick: float) -> m.Submit:
        own = {"schedule": self.name, "tick": tick_text(tick)}
        return structs.replace(self.request, labels={**(self.request.labels or {}), **own})

    def describe(self) -> ScheduleInfo:
        return ScheduleInfo(
            name=self.name,
            agent=self.request.agent,
            principal=self.principal.name,
            cron=self.cron.line,
            timezone=self.cron.timezone,
            overlap=self.overlap,
        )

    def fingerprint(self) -> str:
        """It differs once the schedule is changed. This is a stored format."""
        request = json.decode(json.encode(self.request))
        parts = [self.cron.line, self.cron.timezone, self.principal.name, self.overlap, request]
        return fingerprints.digest(fingerprints.canonical(parts))


def tick_text(tick: float) -> str:
    return f"{moment(tick):%Y-%m-%dT%H:%M:%SZ}"


def is_of_a_tick(job: JobRow) -> bool:
    return _OWN_LABELS.issubset(job.spec.labels or ())


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Whatever is refused inside is a mistake in that schedule."""
    try:
        yield
    except ARCPError as error:
        raise InvalidRequest(f"the schedule {name!r:.140} is refused: {error.message}") from None


def check_options(options: Mapping[str, object], known: frozenset[str]) -> None:
    for option, value in options.items():
        if option not in known:
            usable = ", ".join(sorted(known - _SENSELESS.keys()))
            raise InvalidRequest(f"there is no option {option!r}; its jobs take {usable}")
        if option in _SENSELESS and value is not None:
            raise InvalidRequest(f"it takes no {option}, since {_SENSELESS[option]}")


def define(
    name: str, request: m.Submit, cron: Cron, principal: str | Principal, overlap: Overlap
) -> Schedule:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidRequest("its name must be 1 to 128 letters, digits and ._-, like daily-report")
    if not isinstance(request.agent, str):
        raise InvalidRequest(f"give its agent by name, not as {request.agent!r:.80}")
    if not isinstance(principal, Principal):
        principal = Principal(principal)
    if principal.expires_at is not None:
        raise InvalidRequest("its principal has an expires_at, after which every tick would fail")
    if overlap not in ("skip", "allow"):
        raise InvalidRequest(f'overlap is "skip" or "allow", not {overlap!r:.80}')
    if taken := _OWN_LABELS.intersection(request.labels or ()):
        raise InvalidRequest(f"it sets the label {min(taken)!r} itself")
    schedule = Schedule(name, cron, principal, overlap, request)
    labels.checked(schedule.request_at(0).labels)
    return schedule


class Schedules:
    """Those of one runtime, by name."""

    def __init__(self) -> None:
        self.tickers = 0  # So many nodes have taken them, and would not see another.
        self.checked_under: object = None  # A start with these settings has found them usable.
        self._by_name: dict[str, Schedule] = {}

    def __iter__(self) -> Iterator[Schedule]:
        return iter(self._by_name.values())

    def add(self, schedule: Schedule, *, running: bool) -> None:
        if running or self.tickers:
            raise InvalidRequest("the runtime is running; add schedules before it starts")
        if schedule.name in self._by_name:
            raise InvalidRequest("another schedule has that name")
        if len(self._by_name) >= _MOST:
            raise InvalidRequest(f"a runtime takes at most {_MOST} schedules")
        self._by_name[schedule.name] = schedule
        self.checked_under = None
