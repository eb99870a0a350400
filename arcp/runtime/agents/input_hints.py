"""What an agent's offer tells a form about its input, besides the schema."""

from contextlib import suppress
from typing import Any

from arcp import typed
from arcp.runtime.agents.signatures import Parameter
from arcp.typed import contents, masking
from arcp.typed.schemas import Schema

_LARGEST_DEFAULT = 16 * 1024  # Each heartbeat of a node stores its offers.


def takes_none(kind: Any, schema: Schema | None) -> bool:
    """The schema comes first, so that a validator seldom runs before any submit."""
    if schema is not None and "null" not in schema.get("type", "null"):
        return False
    with suppress(Exception):  # A user's validator may raise any.
        typed.decode(b"null", kind, "the input")
        return True
    return False


def default_of(parameter: Parameter) -> str | None:
    """Its JSON, unless it may hold a secret, or a factory makes a new one for each job."""
    field = parameter.field
    if parameter.required or (field is not None and field.default_factory is not None):
        return None
    value = parameter.declared.default if field is None else field.default
    if value is None:
        return "null"
    with suppress(Exception):  # It has no JSON form, and a user's serializer may raise any.
        data = typed.encoder_for(parameter.type)(value, "the default")
        is_secret = masking.may_hold_secret(parameter.type) or _holds_secret(value)
        if len(data) <= _LARGEST_DEFAULT and not is_secret:
            return data.decode()
    return None


def _holds_secret(value: Any) -> bool:
    """Its parameter's type need not say so."""
    if contents.is_secret(value) or masking.schema_if_secret(type(value)) is not None:
        return True
    return any(map(_holds_secret, contents.members(value)))
