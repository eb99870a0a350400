"""Laying the settings of `arcp serve` over those that the app gave its `Runtime`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.hosting import schedules
from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.app import Runtime
from arcp.runtime.core.settings import Settings
from arcp.runtime.models import extra
from arcp.runtime.models.routes import Price, Route, Routes
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.policy import Policy, PolicySource


def apply(runtime: Runtime, config: Mapping[str, Any]) -> None:
    own = runtime._host.settings
    names = {field.name for field in dataclasses.fields(Settings)}
    changes = {key: value for key, value in config.items() if key in names}
    changes["limits"] = dataclasses.replace(own.limits, **config.get("limits", {}))
    if "jwt" in config:
        from arcp.jwt import JWTAuth

        changes["auth"] = JWTAuth(**config["jwt"])
    if "policy" in config or "policies" in config:
        changes["policy"] = _policy(config, own.policy)
    runtime._configure(**changes)
    schedules.add(runtime, config)
    _require_known(config.get("policies", {}), runtime)
    add_routes(runtime, config.get("models", ()))


def add_routes(runtime: Runtime, tables: Sequence[Mapping[str, Any]]) -> None:
    routes = Routes()
    for number, table in enumerate(tables, 1):
        fields = dict(table)
        try:
            _require(fields, ("pattern", "api", "base_url"), "a route")
            if "price" in fields:
                _require(fields["price"], ("input", "output"), "a price")
                fields["price"] = Price(**fields["price"])
            routes.add(Route(**fields))
            extra.load()
        except ARCPError as error:
            raise Failure(f"[[models]] number {number}: {error.message}") from None
    runtime._host.routes.put_first(routes)


def _require(table: Mapping[str, Any], keys: Sequence[str], what: str) -> None:
    if missing := [key for key in keys if key not in table]:
        raise InvalidRequest(f"{what} needs {' and '.join(missing)}")


def _policy(config: Mapping[str, Any], own: PolicySource) -> PolicySource:
    def build(name: str, fields: Mapping[str, Any]) -> Policy:
        try:
            return Policy(**config.get("policy", {}) | fields)
        except ARCPError as error:
            raise Failure(f"[{name}]: {error.message}") from None

    default = build("policy", {}) if "policy" in config else own
    named = {
        name: build(f"policies.{name}", one) for name, one in config.get("policies", {}).items()
    }

    def choose(principal: Principal) -> Any:
        if principal.name in named:
            return named[principal.name]
        return default(principal) if callable(default) else default

    return choose if named else default


def _require_known(policies: Mapping[str, Any], runtime: Runtime) -> None:
    """A misspelt name would leave its principal under the default policy."""
    settings = runtime._host.settings
    owners = list(settings.tokens.values()) if settings.tokens else ["local"]
    owners += [one.principal for one in runtime._host.schedules]  # It needs no token.
    known = {owner if isinstance(owner, str) else owner.name for owner in owners}
    if settings.auth is None and (unknown := policies.keys() - known):
        name = min(unknown)
        raise Failure(
            f"[policies.{name}] names no principal; {text.suggestion(name, sorted(known))}"
        )
