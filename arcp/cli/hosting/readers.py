"""A reader for each kind of setting that is not a quantity.

A reader takes text or a TOML value, and raises `ValueError` with what it expected. Relative paths
start from `base`.
"""

import os
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

from arcp import secrecy
from arcp.cli.reading import documents
from arcp.cli.reading.quantities import count, refuse
from arcp.errors import InvalidRequest
from arcp.labels import checked as checked_labels
from arcp.lease import cost, parse_budget
from arcp.runtime.rules.policy import flaw_of

# A space ends an entry, except after a `Bearer` that a token follows.
_ENTRY = re.compile(r"(?i)[^\s,=]+=bearer +[^\s,=]+=*(?![^\s,])|[^\s,]+")
_AMOUNTS = 'an amount like "USD:2000" or "USD:0.50", or a list of them'
_LONG_TOKEN = re.compile(r"[\w+=-][\w+/=-]{15,}")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        refuse("text", value)
    if re.search(r"[\x00-\x1f]", value.strip()):  # TOML reads "C:\temp" with a tab in it.
        refuse("text without control characters (put backslashes in 'single quotes')", value)
    return value.strip()


def url(value: object) -> str:
    """Like `text`, for what may hold a password."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError('expected a URL in "quotes"')
    if re.search(r"[\x00-\x1f]", value.strip()):
        raise ValueError(
            "expected one line without control characters (put backslashes in 'single quotes')"
        )
    return value.strip()


def names(value: object) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value
    if not isinstance(listed, list):
        refuse("text or a list of texts", value)
    return [text(one) for one in listed]


def principals(value: object) -> list[str]:
    listed = names(value)
    for name in value if isinstance(value, list) else listed:
        if flaw := flaw_of(name):
            raise ValueError(f"the name {name!r:.80} {flaw}")
        if ", " in name:
            raise ValueError(
                f'{name!r:.80} would be one name; put each in its own quotes, as ["bob", "alice"], '
                "or write * for the space if it is one"
            )
    return listed


def choice(choices: tuple[str, ...], value: object) -> str:
    chosen = str(value).strip().lower()
    if chosen == "warn":
        chosen = "warning"
    if chosen not in choices:
        refuse(f"one of {', '.join(choices)}", value)
    return chosen


def port(value: object) -> int:
    if (number := count(value)) > 65535:
        refuse("a port from 0 to 65535", value)
    return number


def price(value: object) -> Decimal:
    try:
        return cost(value)
    except InvalidRequest:
        refuse('the USD for a million tokens, like "0.10"', value)


def amounts(value: object) -> list[str]:
    """A comma between digits is refused, since it may mark thousands or cents."""
    if not (isinstance(value, str | list) and value) or re.search(r"[0-9],[0-9]", str(value)):
        refuse(_AMOUNTS, value)
    listed = [re.sub(r"\s*:\s*", ":", one) for one in names(value)]
    try:
        parse_budget(listed)
    except InvalidRequest:
        refuse(_AMOUNTS, value)
    return listed


def labels(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        refuse('a table like { team = "billing" }', value)
    for key, one in value.items():
        if isinstance(one, dict):
            raise ValueError(f'{key}: put a key with a dot in "quotes"; a label is text')
        if not isinstance(one, str):
            raise ValueError(f'{key}: a label is text; put its value in "quotes"')
    try:
        return checked_labels(value)
    except InvalidRequest as error:
        raise ValueError(error.message) from None


def path(base: Path, value: object) -> Path:
    return base / Path(text(value)).expanduser()


def secret(base: Path, value: object) -> str:
    """Text, `{env = "NAME"}` or `{file = "path"}`. No message shows the value."""
    match value:
        case {"env": str(name), **rest} if not rest:
            found, if_blank = os.environ.get(name, ""), f"the variable {name} is not set"
            if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):  # It may be the secret itself.
                if_blank = "its variable is not set; env takes a variable's name, without a $"
        case {"file": str(name), **rest} if not rest:
            if "://" in name or "\n" in name.strip():
                raise ValueError("file takes a file's path, not a URL or the secret itself")
            try:
                found, if_blank = documents.read(path(base, name))[0], f"{name} is empty"
            except OSError as error:
                raise ValueError(f"cannot read {name}: {error.strerror}") from None
        case str():
            if re.fullmatch(r"\$\{\w+\}", value):  # Anyone could guess this secret.
                raise ValueError(f'variables are not expanded; write {{ env = "{value[2:-1]}" }}')
            found, if_blank = value, "it is blank"
        case _:
            raise ValueError('expected "text" in quotes, { env = "NAME" } or { file = "path" }')
    if not found.strip():
        raise ValueError(if_blank)
    return found.strip()


def store(base: Path, value: object) -> str:
    given = url(secret(base, value))
    file = given.removeprefix("sqlite:///")
    return given if file in (given, "", ":memory:") else f"sqlite:///{path(base, file)}"


def tokens(base: Path, value: object, *, settings: Mapping[str, object]) -> dict[str, str]:
    """A table of principals, or `PRINCIPAL=TOKEN` entries, as a principal for each token."""
    pairs = _table_of_tokens(value, settings) if isinstance(value, dict) else _token_entries(value)
    owners: dict[str, str] = {}
    for name, written in pairs:
        if isinstance(written, dict) and not written.keys() & {"env", "file"}:
            raise ValueError(f'{name}: put a name with a dot in "quotes"; a token is text')
        try:
            token = secret(base, written)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if secrecy.is_unexpanded(secrecy.bare_token(token)):
            raise ValueError(f'{name}: variables are not expanded; write {{ env = "NAME" }}')
        if token.lower() == "bearer":
            raise ValueError(f"{name}: there is no token after the word Bearer")
        if owners.setdefault(token, name) != name:
            raise ValueError(f"{owners[token]} and {name} have the same token")
    if not owners:
        raise ValueError('there is none; add a line like alice = "secret"')
    return owners


def _table_of_tokens(
    table: dict[str, object], settings: Mapping[str, object]
) -> list[tuple[str, object]]:
    if "base_url" in table and table.keys() & {"pattern", "api"}:  # These would become logins.
        raise ValueError("base_url is a route's; put a line [[models]] above that route")
    if re.search(r"^@|\*| .* .* ", str(table.get("cron", ""))) and "agent" in table:
        raise ValueError("cron is a schedule's; put a line [schedules.NAME] above that schedule")
    pairs: list[tuple[str, object]] = []
    for name, written in table.items():
        _require_principal(name, written, settings)
        pairs += [(name, token) for token in _as_list(written)]
    return pairs


def _require_principal(name: str, written: object, settings: Mapping[str, object]) -> None:
    """A misplaced `store = "memory"` must not become a login."""
    key, values = name.lower().replace("-", "_"), _as_list(written)
    is_literal = all(isinstance(value, str) for value in values)
    is_guessable = is_literal and not all(_LONG_TOKEN.fullmatch(str(one)) for one in values)
    if name in settings or (is_guessable and key in settings):
        raise ValueError(f"{name} is a setting; it belongs above the first [table]")
    if is_literal and name in ("env", "file"):
        raise ValueError(f'{name} needs a principal, as alice = {{ {name} = "…" }}')
    for table, keys in settings.items():
        # An audience may look like a token, and is public.
        is_unsafe = is_literal if table == "jwt" else is_guessable
        if is_unsafe and isinstance(keys, Mapping) and key in keys:
            raise ValueError(
                f"{name} is a setting; it belongs under [{table}], or if it is a principal, "
                'give its token as { env = "NAME" } or { file = "path" }'
            )


def _token_entries(value: object) -> list[tuple[str, object]]:
    entries = value if isinstance(value, list) else _ENTRY.findall(secrecy.trimmed(str(value)))
    pairs: list[tuple[str, object]] = []
    for entry in entries:
        name, _, token = str(entry).partition("=")
        if not isinstance(entry, str) or not name.strip() or not token.strip("="):
            raise ValueError("expected PRINCIPAL=TOKEN, as alice=secret")
        pairs.append((name.strip(), token))
    return pairs


def lease(base: Path, value: object, prefix: str = "") -> dict[str, list[str]]:
    if not isinstance(value, dict):
        refuse('a table like { "fs.read" = ["/data/**"] }', value)
    grants: dict[str, list[str]] = {}
    for key, inner in value.items():
        if isinstance(inner, dict):  # Without quotes, TOML reads fs.read as a table in a table.
            found = lease(base, inner, f"{prefix}{key}.")
        else:
            patterns = [text(one) for one in _as_list(inner)]
            if (prefix + key).startswith("fs."):
                patterns = [p if p.startswith("**") else str(path(base, p)) for p in patterns]
            found = {prefix + key: patterns}
        for namespace, patterns in found.items():
            grants.setdefault(namespace, []).extend(patterns)
    return grants


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
