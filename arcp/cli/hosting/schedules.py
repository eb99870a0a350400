"""The [schedules.NAME] tables of `arcp.toml`: reading their own keys, and registering them."""

import difflib
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.hosting import readers
from arcp.errors import InvalidRequest
from arcp.runtime.app import Runtime
from arcp.runtime.rules import schedules
from arcp.runtime.rules.cron import Cron

_REQUIRED = ("agent", "cron", "principal")
_SYNONYMS = {"tz": "timezone", "schedule": "cron", "user": "principal", "owner": "principal"}


def read_cron(value: object) -> str:
    line = " ".join(value.split()) if isinstance(value, str) else value
    return _cron(readers.text(line), "UTC").line


def read_timezone(value: object) -> str:
    return _cron("@daily", readers.text(value)).timezone


def _cron(line: str, timezone: str) -> Cron:
    try:
        return Cron(line, timezone)
    except InvalidRequest as error:
        raise ValueError(error.message) from None


def read_input(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            read_input(inner)
    return value


def advice(key: str, value: object, known: Collection[str]) -> str | None:
    """For an unknown key of a schedule, which may also be a key of another table."""
    if key in _SYNONYMS:
        return f"did you mean {_SYNONYMS[key]}?"
    if difflib.get_close_matches(key, known, n=1, cutoff=0.85):
        return text.suggestion(key, known)
    if isinstance(value, dict) and "cron" in value:
        return 'put a name with a dot in "quotes"'
    if key in ("start_at", "delay", "expires_at", "idempotency_key", "trace_id"):
        try:
            schedules.check_options({key: value}, frozenset({key}))
        except InvalidRequest as error:
            return error.message
    return None


def add(runtime: Runtime, config: Mapping[str, Any]) -> None:
    tables, file = config.get("schedules", ({}, None))
    for name, table in tables.items():
        if missing := [key for key in _REQUIRED if key not in table]:
            raise Failure(f"{_place(file, name)} needs {' and '.join(missing)}")
        with locating(config):
            runtime.schedule(name, **table)


@contextmanager
def locating(config: Mapping[str, Any]) -> Iterator[None]:
    """Say where a schedule is written that the runtime refuses, as it may until it has started."""
    tables, file = config.get("schedules", ({}, None))
    try:
        yield
    except InvalidRequest as error:
        message = error.message + _remedy(error.message, config)
        for name in tables:
            cause = message.removeprefix(f"the schedule {name!r:.140} is refused: ")
            if cause != message:
                raise Failure(f"{_place(file, name)}: {cause}") from None
        if message != error.message:
            raise Failure(message) from None
        raise


def _remedy(refusal: str, config: Mapping[str, Any]) -> str:
    principal = refusal.partition(" is refused: no policy admits ")[2]
    if not principal or not config.keys() & {"policies", "schedules"}:
        return ""
    key = (
        principal
        if re.fullmatch(r"[A-Za-z0-9_-]+", principal)
        else json.dumps(principal, ensure_ascii=False)
    )
    return f"; add a table [policies.{key}], which may be empty"


def _place(file: Path, name: str) -> str:
    return f"{file}: [schedules.{text.literal(name)}]"
