"""One request as its handler reads it."""

from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qs

import msgspec
from msgspec import Raw, Struct, structs

from arcp.errors import InvalidRequest
from arcp.runtime.doors.http.shapes import Given
from arcp.runtime.doors.visit import Visit
from arcp.transport.asgi import Scope
from arcp.values import LIVE, TERMINAL
from arcp.wire.messages import ABSENT

G = TypeVar("G", bound=Given)

_MOST_PARAMETERS = 128


class _Values(Struct):
    input: Raw = ABSENT
    value: Raw = ABSENT


class Call:
    """`id` is the one in its path, and `query` is of the type that its operation names."""

    def __init__(self, scope: Scope, query: type[Given]) -> None:
        self.visit = Visit.of(scope)
        self.desk = self.visit.desk
        self.headers: Mapping[str, str] = self.visit.request.headers
        self.id: str = scope["path_params"].get("id", "")
        self.query: Any = _parse_query(scope["query_string"], query)
        self.visit.bounds.check_lengths(self.query)

    @property
    def key(self) -> str | None:
        """The `Idempotency-Key`. Its draft puts it in quotes, and most callers do not."""
        if (given := self.headers.get("idempotency-key")) is None:
            return None
        key = given[1:-1] if len(given) > 1 and given[0] == given[-1] == '"' else given
        if not (key and key.isascii() and key.isprintable()):
            raise InvalidRequest("an Idempotency-Key is printable ASCII text, and not empty")
        return key

    async def body(self, kind: type[G], value_name: str | None = None) -> G:
        """The user's value, under `value_name`, stays the JSON that it came as."""
        data = await self.visit.body()
        if not data or data.isspace():
            data = b"{}"

        def value_in(fields: bytes) -> bytes | None:
            found = msgspec.json.decode(fields, type=_Values)
            return bytes(getattr(found, value_name)) if value_name else None

        parts = self.visit.parts(data, value_in)
        try:
            given = msgspec.json.decode(parts.fields, type=kind)
        except msgspec.ValidationError as error:
            raise _misfit("the body", error, kind) from None
        except (ValueError, msgspec.DecodeError) as error:
            raise InvalidRequest(f"the body is not JSON: {error}") from None
        if parts.value is not None and value_name:
            setattr(given, value_name, parts.value)
        return given


def _parse_query(text: bytes, kind: type[Given]) -> Given:
    if not text:
        return kind()
    try:
        given = parse_qs(
            text.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_PARAMETERS
        )
    except ValueError as error:
        raise InvalidRequest(f"the query cannot be read: {error}") from None
    lists = {field.name for field in structs.fields(kind) if field.default_factory is list}
    for name, values in given.items():
        if len(values) > 1 and name not in lists:
            raise InvalidRequest(f"the query has {name[:80]!r} more than once")
    fields = {name: values if name in lists else values[0] for name, values in given.items()}
    try:
        query = msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _misfit("the query", error, kind) from None
    if nulls := [name for name in fields if getattr(query, name) is None]:
        raise InvalidRequest(f"the query's {nulls[0]} cannot be null; leave it out")
    return query


def _misfit(what: str, error: Exception, kind: type[Given]) -> InvalidRequest:
    takes = ", ".join(kind.__struct_fields__) or "nothing"
    hint = f"; it takes {takes}" if str(error).startswith("Object ") else ""
    if "$.status" in str(error):
        hint = f"; use {', '.join(LIVE + TERMINAL)}"
    return InvalidRequest(f"{what} does not fit: {str(error)[:300]}{hint}")
