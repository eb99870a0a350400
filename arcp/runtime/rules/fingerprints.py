"""What a call's arguments amount to, the same in every process. This is a stored format."""

import dataclasses
from enum import Enum
from hashlib import blake2b
from pathlib import PurePath
from typing import Any

import msgspec

from arcp.piecewise.dumps import Part
from arcp.piecewise.heap import Hold
from arcp.piecewise.pacing import Work
from arcp.piecewise.writer import SortedWriter
from arcp.typed import scalars

_encode = msgspec.json.Encoder(order="sorted").encode
_NO_FORM = (TypeError, ValueError, OverflowError, RuntimeError, msgspec.EncodeError)


def canonical(value: Any) -> bytes:
    """JSON in which the order of sets and keys does not show. What has no JSON form is null."""
    try:
        return _encode(value)
    except _NO_FORM:
        pass
    try:
        return _encode(_plain(value))
    except Exception:  # It may contain itself, or a thread may be changing it.
        return b"null"


def canonical_in_steps(value: Any) -> Work[bytes | None]:
    """As `canonical`, for a large value. `None` if that would give up on it."""
    try:
        return (yield from SortedWriter(_encode, Hold(), _sortable).text_of(value))
    except _NO_FORM:
        pass
    try:
        writer = _PlainWriter(lambda piece: _encode(_plain(piece)), Hold(), _key)
        return (yield from writer.text_of(value))
    except Exception:
        return None


def _sortable(key: Any) -> Any:
    if type(key) is not str:
        _encode({key: None})
    return key


class _PlainWriter(SortedWriter):
    def other(self, part: Part, depth: int) -> Work[None]:
        if (fields := _fields(part.value)) is None:
            self.whole(part)
        else:
            yield self.write(Part(fields), depth + 1)


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, dict):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return [msgspec.Raw(item) for item in sorted(_encode(_plain(item)) for item in value)]
    if (fields := _fields(value)) is not None:
        return _plain(fields)
    return _scalar(value)


def _key(key: Any) -> str:
    return _scalar(key) if isinstance(key, str) else _encode(_plain(key)).decode()


def _fields(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "model_fields") and hasattr(kind, "__iter__"):
        return dict(value)
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def _scalar(value: Any) -> Any:
    if isinstance(value, str | PurePath):
        return str(value).encode(errors="backslashreplace").decode()
    if (builtin := bool if type(value) is bool else scalars.builtin_of(type(value))) is not None:
        return builtin(value)
    try:
        return msgspec.Raw(_encode(value))
    except _NO_FORM:
        return None
