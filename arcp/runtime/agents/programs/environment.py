"""The environment variables that a wrapped program sees."""

import os
from collections.abc import Callable, Mapping

from arcp.errors import InvalidRequest
from arcp.runtime.core.settings import Settings

_BASICS = {"PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "TEMP", "SYSTEMROOT"}
_SHORTEST_SECRET = 6  # A shorter value may equal another variable's by chance.


class Environment:
    def __init__(
        self, settings: Callable[[], Settings], given: Mapping[str, str | None], *, inherit: bool
    ) -> None:
        for name, value in given.items():
            if not isinstance(value, str | None):
                raise InvalidRequest(f"env[{name!r}] must be text or None, not {value!r}")
        self._settings = settings
        self._given = dict(given)
        self._inherit = inherit

    def build(self, **own: str) -> dict[str, str]:
        secrets = _secrets(self._settings())
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name in _BASICS
            or (self._inherit and not name.upper().startswith("ARCP_") and value not in secrets)
        }
        merged = {**inherited, **own, **self._given}
        return {name: value for name, value in merged.items() if value is not None}


def _secrets(settings: Settings) -> set[str]:
    """An app may read these from variables of any name."""
    values = (settings.store, settings.secret_key, *(settings.tokens or ()))
    return {os.fsdecode(value) for value in values if value and len(value) >= _SHORTEST_SECRET}
