"""The settings of `arcp serve`, from flags, then `ARCP_*` variables, then `arcp.toml`."""

import dataclasses
import difflib
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.hosting import readers, schedules
from arcp.cli.reading import documents
from arcp.cli.reading.quantities import count, duration, integer, size, switch
from arcp.runtime.models.routes import APIS
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.quota import PERIODS

Reader = Callable[[Any], Any]
Schema = Mapping[str, "Reader | Schema"]


class _Rows(dict[str, Reader | Schema]):
    """The schema of each table in an array, as [[models]]."""


FILE = Path("arcp.toml")
_PREFIX = "ARCP_"
_CLIENT_VARIABLES = ("ARCP_URL", "ARCP_TOKEN", "ARCP_CONFIG", "ARCP_DEBUG", "ARCP_CA", "ARCP_PROXY")


def load(file: Path | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given anywhere, checked. A flag that is `None` was not given."""
    found: dict[str, Any] = {}
    if file is not None or FILE.exists():
        file = (file or FILE).expanduser()
        table = documents.parse_toml(*documents.read(file))
        try:
            found = _table(_schema(file.resolve().parent), table, "")
            _settle_empty_quotas(found)
        except ValueError as error:
            raise Failure(f"{file}: {error}") from None
        if "schedules" in found:  # Some mistakes show only once the app is loaded.
            found["schedules"] = found["schedules"], file
    schema = _schema(Path.cwd())
    try:
        _apply_environment(schema, found)
        for key, value in flags.items():
            if value is not None:
                found[key] = _read(schema[key], value, _flag(key))
    except ValueError as error:
        raise Failure(str(error)) from None
    return found


def _settle_empty_quotas(found: dict[str, Any]) -> None:
    """TOML has no null, so an empty table is how a principal is freed of the common quota."""
    if found.get("policy", {}).get("quota") == {}:
        raise ValueError('policy.quota is empty; give one like { month = "USD:2000" }')
    for policy in found.get("policies", {}).values():
        if policy.get("quota") == {}:
            policy["quota"] = None


def load_routes() -> list[dict[str, Any]]:
    """Only the file's [[models]], so that the secrets of its other settings need not be at hand."""
    file = Path(os.environ.get("ARCP_CONFIG") or FILE).expanduser()
    if not file.is_file() or "models" not in (document := documents.read(file))[0].lower():
        return []
    table = documents.parse_toml(*document)
    routes = {key: value for key, value in table.items() if key.lower() == "models"}
    try:
        return list(_table(_schema(file.resolve().parent), routes, "").get("models", ()))
    except ValueError as error:
        raise Failure(f"{file}: {error}") from None


def _flag(key: str) -> str:
    """How the command line spells a key."""
    if key == "app":
        return "APP"
    if key == "tokens":
        return "--token"
    return "--" + key.replace("_", "-")


def _schema(base: Path) -> Schema:
    """Every key, with its reader. Relative paths start from `base`."""
    secret, path = partial(readers.secret, base), partial(readers.path, base)
    policy: Schema = {
        "agents": readers.names,
        "lease": partial(readers.lease, base),
        "budget": readers.names,
        "max_runtime": duration,
        "watch": readers.names,
        "inspect": readers.principals,
        "answer": readers.principals,
        "cancel": readers.principals,
        "max_running": count,
        "quota": dict.fromkeys(PERIODS, readers.amounts),
    }
    schedule: Schema = {
        "agent": readers.text,
        "input": schedules.read_input,
        "cron": schedules.read_cron,
        "timezone": schedules.read_timezone,
        "principal": readers.text,
        "overlap": partial(readers.choice, ("skip", "allow")),
        "labels": readers.labels,
        "lease": partial(readers.lease, base),
        "budget": readers.amounts,
        "expires_in": duration,
        "max_runtime": duration,
        "ttl": duration,
        "priority": integer,
    }
    price: Schema = dict.fromkeys(("input", "output", "cached_input", "cache_write"), readers.price)
    route = _Rows(
        pattern=readers.text,
        api=partial(readers.choice, APIS),
        base_url=secret,
        api_key=secret,
        price=price,
        log_content=switch,
    )
    schema: dict[str, Reader | Schema] = {
        "app": lambda value: (readers.text(value), base),
        "host": readers.text,
        "port": readers.port,
        "listen": switch,
        "tls_cert": path,
        "tls_key": path,
        "store": partial(readers.store, base),
        "secret_key": secret,
        "tokens": lambda value: readers.tokens(base, value, settings=schema),
        "origins": readers.names,
        "doors": readers.names,
        "trace_principal": switch,
        "secrets_need_tls": switch,
        "strict": switch,
        "ttl": duration,
        "input_timeout": duration,
        "unload_after": duration,
        "resume_window": duration,
        "heartbeat": duration,
        "node_timeout": duration,
        "max_running": count,
        "back_pressure_after": count,
        "grace": duration,
        "uvloop": switch,
        "log_level": partial(readers.choice, ("debug", "info", "warning", "error")),
        "log_format": partial(readers.choice, ("text", "json")),
        "limits": {field.name: _limit(field) for field in dataclasses.fields(Limits)},
        "jwt": {
            "key": secret,
            "jwks_url": readers.url,
            "algorithms": readers.names,
            "audience": readers.names,
            "issuer": readers.names,
            "principal_claim": readers.text,
            "require": readers.names,
            "leeway": duration,
            "jwks_refresh": duration,
        },
        "policy": policy,
        "policies": {"*": policy},
    }
    # These stay out of what `tokens` is given, since a principal may well be named api or cron.
    return {**schema, "models": route, "schedules": {"*": schedule}}


def _limit(field: "dataclasses.Field[Any]") -> Reader:
    if field.type is float:
        return duration
    return size if field.name.endswith(("_size", "_bytes")) else count


def _read(reader: Reader | Schema, value: Any, name: str) -> Any:
    if isinstance(reader, _Rows):
        return _rows(reader, value, name)
    if isinstance(reader, Mapping):
        if not isinstance(value, dict):
            raise ValueError(f"{name} must be a table, as {_form(reader, name)}")
        return _table(reader, value, f"{name}.")
    try:
        return reader(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _form(schema: Schema, name: str) -> str:
    if name == "models.price":
        return '{ input = "0.10", output = "0.40" }'
    if schema.keys() == set(PERIODS):
        return '{ day = "USD:100", month = "USD:2000" }'
    return f"[{name}.NAME]" if "*" in schema else f"[{name}]"


def _rows(schema: _Rows, value: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        keys = ", ".join(schema)
        raise ValueError(f"{name} must be tables, each headed [[{name}]], with the keys {keys}")
    rows = []
    for number, row in enumerate(value, 1):
        try:
            rows.append(_table(schema, row, f"{name}."))
        except ValueError as error:
            raise ValueError(f"[[{name}]] number {number}: {error}") from None
    return rows


def _table(schema: Schema, table: dict[str, Any], prefix: str) -> dict[str, Any]:
    if isinstance(each := schema.get("*"), Mapping):
        if loose := [key for key in table if key in each and not isinstance(table[key], dict)]:
            raise ValueError(f"{prefix}{loose[0]} belongs in a table with a name, [{prefix}NAME]")
        return {name: _read(each, value, prefix + name) for name, value in table.items()}
    found = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in schema:
            advice = _advice(key, value, schema, prefix)
            raise ValueError(f"unknown key {prefix}{written}; {advice}")
        if key in found:
            raise ValueError(f"{prefix}{key} is set twice")
        found[key] = _read(schema[key], value, prefix + key)
    return found


def _advice(key: str, value: Any, schema: Schema, prefix: str) -> str:
    top = _schema(Path())
    if prefix.startswith("schedules.") and (advice := schedules.advice(key, value, schema)):
        return advice
    if key in ("cron", "timezone", "overlap"):
        return "it belongs under [schedules.NAME]"
    if key in PERIODS and "quota" in schema:
        return f'it belongs in quota = {{ {key} = "USD:100" }}'
    if key in ("concurrency", "rate") or (key in ("agent", "agents") and isinstance(value, dict)):
        return "an agent's options belong in the app, as @runtime.agent(concurrency=2)"
    if prefix and isinstance(top.get(key), Mapping):
        return f"{_heading(key, top)} is a table of its own, for the whole runtime"
    if prefix and key in top:
        return "it belongs above the first [table]"
    homes = [name for name, inner in top.items() if isinstance(inner, Mapping) and key in inner]
    if isinstance(price := schema.get("price"), Mapping) and key in price:
        return 'it belongs in price = { input = "0.10", output = "0.40" }'
    if homes and not isinstance(schema, _Rows):  # In a route, `key` means api_key, not the JWT's.
        return f"it belongs under {_heading(homes[0], top)}"
    return text.suggestion(key, schema)


def _heading(name: str, top: Schema) -> str:
    return f"[[{name}]]" if isinstance(top[name], _Rows) else f"[{name}]"


def _apply_environment(schema: Schema, found: dict[str, Any]) -> None:
    # For each variable, this holds its table if it has one, its key, and its reader.
    places: dict[str, tuple[str | None, str, Reader | Schema]] = {}
    for key, reader in schema.items():
        if not isinstance(reader, Mapping):
            places[_PREFIX + key.upper()] = None, key, reader
        elif key in ("limits", "jwt"):
            for inner in reader:
                places[f"{_PREFIX}{key}_{inner}".upper()] = key, inner, reader[inner]
    for name, value in os.environ.items():
        # Kubernetes and Docker links set ARCP_PORT=tcp://… for a service that is named arcp.
        if not name.startswith(_PREFIX) or not value.strip() or value.startswith("tcp://"):
            continue
        if name in places:
            table, key, reader = places[name]
            target = found if table is None else found.setdefault(table, {})
            target[key] = _read(reader, value, name)
        elif name.startswith(f"{_PREFIX}POLIC"):
            print(f"arcp: {text.safe(name)} is ignored; set policies in {FILE}", file=sys.stderr)
        elif name.startswith(f"{_PREFIX}MODELS"):
            print(f"arcp: {text.safe(name)} is ignored; set routes in {FILE}", file=sys.stderr)
        elif name.startswith(f"{_PREFIX}SCHEDULE"):
            print(f"arcp: {text.safe(name)} is ignored; set schedules in {FILE}", file=sys.stderr)
        elif name not in _CLIENT_VARIABLES and (
            nearest := difflib.get_close_matches(name, places, n=1, cutoff=0.85)
        ):
            print(
                f"arcp: {text.safe(name)} is ignored; did you mean {nearest[0]}?", file=sys.stderr
            )
