"""The settings of `arcp serve`, from flags, then `ARCP_*` variables, then `arcp.toml`."""

import dataclasses
import difflib
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.reading import documents, quantities
from arcp.cli.reading.quantities import count, duration, refuse, size, switch
from arcp.runtime.rules.limits import Limits

Reader = Callable[[Any], Any]
Schema = Mapping[str, "Reader | Schema"]

FILE = Path("arcp.toml")
_PREFIX = "ARCP_"
_CLIENT_VARIABLES = ("ARCP_URL", "ARCP_TOKEN", "ARCP_CONFIG", "ARCP_DEBUG", "ARCP_CA")


def load(file: Path | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given anywhere, checked. A flag that is `None` was not given."""
    found: dict[str, Any] = {}
    if file is not None or FILE.exists():
        file = (file or FILE).expanduser()
        table = documents.parse_toml(*documents.read(file))
        try:
            found = _table(_schema(file.resolve().parent), table, "")
        except ValueError as error:
            raise Failure(f"{file}: {error}") from None
    schema = _schema(Path.cwd())
    try:
        _apply_environment(schema, found)
        for key, value in flags.items():
            if value is not None:
                flag = {"app": "APP", "tokens": "--token"}.get(key, "--" + key.replace("_", "-"))
                found[key] = _read(schema[key], value, flag)
    except ValueError as error:
        raise Failure(str(error)) from None
    return found


def _schema(base: Path) -> Schema:
    """Every key, with its reader. Relative paths start from `base`."""
    secret, path = partial(_secret, base), partial(_path, base)
    policy: Schema = {
        "agents": _names,
        "lease": partial(_lease, base),
        "budget": _names,
        "max_runtime": duration,
        "watch": _names,
    }
    return {
        "app": lambda value: (_text(value), base),
        "host": _text,
        "port": _port,
        "listen": switch,
        "tls_cert": path,
        "tls_key": path,
        "store": partial(_store, base),
        "secret_key": secret,
        "tokens": partial(_tokens, base),
        "origins": _names,
        "ttl": duration,
        "input_timeout": duration,
        "resume_window": duration,
        "heartbeat": duration,
        "node_timeout": duration,
        "max_running": count,
        "grace": duration,
        "uvloop": switch,
        "log_level": partial(_choice, ("debug", "info", "warning", "error")),
        "log_format": partial(_choice, ("text", "json")),
        "limits": {field.name: _limit(field) for field in dataclasses.fields(Limits)},
        "jwt": {
            "key": secret,
            "jwks_url": _text,
            "algorithms": _names,
            "audience": _names,
            "issuer": _names,
            "principal_claim": _text,
            "require": _names,
            "leeway": duration,
            "jwks_refresh": duration,
        },
        "policy": policy,
        "policies": {"*": policy},
    }


def _limit(field: "dataclasses.Field[Any]") -> Reader:
    if field.type is float:
        return duration
    return size if field.name.endswith(("_size", "_bytes")) else count


def _read(reader: Reader | Schema, value: Any, name: str) -> Any:
    if isinstance(reader, Mapping):
        if not isinstance(value, dict):
            raise ValueError(f"{name} must be a table, as [{name}]")
        return _table(reader, value, f"{name}.")
    try:
        return reader(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _table(schema: Schema, table: dict[str, Any], prefix: str) -> dict[str, Any]:
    if "*" in schema:
        return {name: _read(schema["*"], value, prefix + name) for name, value in table.items()}
    found = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in schema:
            raise ValueError(f"unknown key {prefix}{written}; {_advice(key, schema, prefix)}")
        if key in found:
            raise ValueError(f"{prefix}{key} is set twice")
        found[key] = _read(schema[key], value, prefix + key)
    return found


def _advice(key: str, schema: Schema, prefix: str) -> str:
    top = _schema(Path())
    if prefix and key in top:
        return "it belongs above the first [table]"
    homes = [name for name, inner in top.items() if isinstance(inner, Mapping) and key in inner]
    return f"it belongs under [{homes[0]}]" if homes else text.suggestion(key, schema)


def _apply_environment(schema: Schema, found: dict[str, Any]) -> None:
    places: dict[str, tuple[str | None, str, Reader | Schema]] = {}
    for key, reader in schema.items():
        if not isinstance(reader, Mapping):
            places[_PREFIX + key.upper()] = None, key, reader
        elif key in ("limits", "jwt"):
            places |= {f"{_PREFIX}{key}_{one}".upper(): (key, one, reader[one]) for one in reader}
    for name, value in os.environ.items():
        # Kubernetes and Docker links set ARCP_PORT=tcp://… for a service that is named arcp.
        if not name.startswith(_PREFIX) or not value.strip() or value.startswith("tcp://"):
            continue
        if name in places:
            table, key, reader = places[name]
            (found.setdefault(table, {}) if table else found)[key] = _read(reader, value, name)
        elif name not in _CLIENT_VARIABLES and (
            nearest := difflib.get_close_matches(name, places, n=1, cutoff=0.85)
        ):
            print(
                f"arcp: {text.safe(name)} is ignored; did you mean {nearest[0]}?", file=sys.stderr
            )


# Readers


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        refuse("text", value)
    if re.search(r"[\x00-\x1f]", value.strip()):  # TOML reads "C:\temp\new" with a tab in it
        refuse("text without control characters (put backslashes in 'single quotes')", value)
    return value.strip()


def _names(value: object) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value
    if not isinstance(listed, list):
        refuse("text or a list of texts", value)
    return [_text(one) for one in listed]


def _choice(choices: tuple[str, ...], value: object) -> str:
    chosen = {"warn": "warning"}.get(word := str(value).strip().lower(), word)
    if chosen not in choices:
        refuse(f"one of {', '.join(choices)}", value)
    return chosen


def _port(value: object) -> int:
    if (port := quantities.count(value)) > 65535:
        refuse("a port from 0 to 65535", value)
    return port


def _path(base: Path, value: object) -> Path:
    return base / Path(_text(value)).expanduser()


def _secret(base: Path, value: object) -> str:
    """Text, `{env = "NAME"}` or `{file = "path"}`. No message shows the value."""
    match value:
        case {"env": str(name), **rest} if not rest:
            secret, origin = os.environ.get(name, ""), f"the variable {name} is not set"
        case {"file": str(name), **rest} if not rest:
            try:
                secret, origin = documents.read(_path(base, name))[0], f"{name} is empty"
            except OSError as error:
                raise ValueError(f"cannot read {name}: {error.strerror}") from None
        case str():
            if re.fullmatch(r"\$\{\w+\}", value):  # it would be a secret that anyone can guess
                raise ValueError(f'variables are not expanded; write {{ env = "{value[2:-1]}" }}')
            secret, origin = value, "it is blank"
        case _:
            raise ValueError('expected "text" in quotes, { env = "NAME" } or { file = "path" }')
    if not secret.strip():
        raise ValueError(origin)
    return secret.strip()


def _store(base: Path, value: object) -> str:
    url = _text(_secret(base, value))
    file = url.removeprefix("sqlite:///")
    return url if file in (url, "", ":memory:") else f"sqlite:///{_path(base, file)}"


def _tokens(base: Path, value: object) -> dict[str, str]:
    """A table of principals, or `PRINCIPAL=TOKEN` entries, as a principal for each token."""
    pairs: list[tuple[str, object]] = []
    if isinstance(value, dict):
        for name, one in value.items():
            if name in _schema(base):  # or `store = "memory"` would be a login
                raise ValueError(f"{name} is a setting; it belongs above the first [table]")
            pairs += [(name, token) for token in (one if isinstance(one, list) else [one])]
    else:
        for entry in value if isinstance(value, list) else re.findall(r"[^\s,]+", str(value)):
            name, _, token = str(entry).partition("=")
            if not name.strip() or not token.strip("="):
                raise ValueError("expected PRINCIPAL=TOKEN, as alice=secret")
            pairs.append((name.strip(), token))
    owners: dict[str, str] = {}
    for name, written in pairs:
        if isinstance(written, dict) and not written.keys() & {"env", "file"}:
            raise ValueError(f'{name}: put a name with a dot in "quotes"; a token is text')
        if owners.setdefault(secret := _read(partial(_secret, base), written, name), name) != name:
            raise ValueError(f"{owners[secret]} and {name} have the same token")
    if not owners:
        raise ValueError('there is none; add a line like alice = "secret"')
    return owners


def _lease(base: Path, value: object, prefix: str = "") -> dict[str, list[str]]:
    if not isinstance(value, dict):
        refuse('a table like { "fs.read" = ["/data/**"] }', value)
    lease: dict[str, list[str]] = {}
    for key, inner in value.items():
        if isinstance(inner, dict):  # without quotes, TOML reads fs.read as a table in a table
            found = _lease(base, inner, f"{prefix}{key}.")
        else:
            patterns = [_text(one) for one in (inner if isinstance(inner, list) else [inner])]
            if (prefix + key).startswith("fs."):
                patterns = [p if p.startswith("**") else str(_path(base, p)) for p in patterns]
            found = {prefix + key: patterns}
        for namespace, patterns in found.items():
            lease.setdefault(namespace, []).extend(patterns)
    return lease
