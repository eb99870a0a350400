"""A guarded call's arguments as plain data, and the question that shows them to an approver."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.runtime.rules.events import MAX_RECORD
from arcp.typed import contents, kinds, masking

# These modules' values have no JSON form here, but a framework can make them from a model's text.
_SPELLED_OUT = ("ipaddress", "fractions", "decimal")
# Python takes these for printable, though they show nothing.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_LONGEST_PROMPT = MAX_RECORD // 2  # In the event, each quote and backslash takes two bytes.


def shown(value: Any, kind: Any) -> Any:
    """All of a value that is declared as a `kind`, less its secrets. A stored format."""
    try:
        plain = _plain(value)
    except RecursionError:
        raise InvalidRequest("an argument contains itself, or is nested too deeply") from None
    if (schema := masking.schema_if_secret(kind)) is None:
        return plain
    return json.loads(masking.masked(json.dumps(plain).encode(), schema))


def _plain(value: Any) -> Any:
    """It goes field by field, since a class's own serializer may leave some out."""
    cls = type(value)
    if cls in contents.SCALARS:
        return value
    if contents.is_secret(value):
        return contents.MASK
    if isinstance(value, Mapping):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=json.dumps)
    if isinstance(value, contents.ARRAYS):
        return list(map(_plain, value))
    if kinds.is_model(cls):
        fields = {
            name: contents.MASK if field.exclude else getattr(value, name, None)
            for name, field in kinds.field_infos(cls).items()
        }
        return _plain((getattr(value, "model_extra", None) or {}) | fields)
    if contents.layout(cls) is not None:
        masks = dict.fromkeys(contents.fields(value, private=True), contents.MASK)
        return _plain(masks | contents.fields(value))
    return _scalar(value)


def _key(key: Any) -> str:
    plain = _plain(key)
    return plain if type(plain) is str else json.dumps(plain)


def _scalar(value: Any) -> Any:
    try:
        return msgspec.json.decode(typed.encode(value, "it"))
    except InvalidRequest:
        if isinstance(value, re.Pattern):
            return _plain(value.pattern)
        if isinstance(value, complex | float) or type(value).__module__ in _SPELLED_OUT:
            return str(value)
        return f"<{type(value).__name__}>"


def prompt(name: str, arguments: dict[str, Any]) -> str:
    """Each value is whole, as JSON, so that no text in it can pass for another argument."""
    listed = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    text = f"Allow {name}({', '.join(listed)})?"
    if len(text) <= _LONGEST_PROMPT:
        if not text.isprintable():
            text = "".join(one if one.isprintable() else _escaped(one) for one in text)
        text = _INVISIBLE.sub(lambda found: _escaped(found[0]), text)
        if len(text.encode()) <= _LONGEST_PROMPT:
            return text
    raise too_large(name)


def too_large(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"the arguments of {name} are too large to show for approval, which takes at most "
        f"{_LONGEST_PROMPT} bytes; pass less, or a reference such as a path"
    )


def _escaped(character: str) -> str:
    return json.dumps(character)[1:-1]
