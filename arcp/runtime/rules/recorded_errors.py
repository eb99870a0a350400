"""A call's exception as JSON, and back as one that the same `except` catches. A stored format.

Nothing is imported or unpickled, and no user's `__init__` runs.
"""

import base64
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from arcp import raised, typed
from arcp.errors import ARCPError

_TEXTUAL = (Enum, Decimal, date, time, timedelta, UUID, PurePath)
_DEEPEST = 8
_LONGEST = 256 * 1024
_MOST_TWINS = 64


def encode(error: Exception, redact: Callable[[bytes], bytes] = bytes) -> bytes:
    """`redact` is for the bytes in it, in whose base64 no later step could find a secret."""
    try:
        return msgspec.json.encode(_Writer(redact).error(error, 0))
    except Exception:  # Its own `args` or `__getattr__` may raise anything.
        return msgspec.json.encode(_outline(error) | {"args": [{"lost": {}}], "attributes": {}})


def _outline(error: BaseException) -> dict[str, Any]:
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    classes = [[kind.__module__, kind.__qualname__] for kind in kinds]
    return {"classes": classes, "text": _printable(raised.text_of(error))}


def rebuild(data: bytes) -> tuple[Exception, bool]:
    """The exception, and whether it has its own class and all of its attributes."""
    reader = _Reader()
    error = reader.error(msgspec.json.decode(data))
    return error, reader.whole


def _printable(text: str) -> str:
    return text[:_LONGEST].encode(errors="backslashreplace").decode()


def _attributes(thing: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with suppress(Exception):  # A proxy may raise anything.
        found |= getattr(thing, "__dict__", {})
        for kind in type(thing).__mro__:
            slots = vars(kind).get("__slots__", ())
            for name in (slots,) if isinstance(slots, str) else slots:
                if not name.startswith("__") and hasattr(thing, name):
                    found[name] = getattr(thing, name)
    return {name: value for name, value in found.items() if type(name) is str}


def _is_number(value: Any) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in (bool, int) and abs(value) < 2**63


class _Writer:
    """Any value but a scalar becomes an object whose one key says what it was."""

    def __init__(self, redact: Callable[[bytes], bytes]) -> None:
        self._redact = redact
        self._room = 4 * _LONGEST

    def error(self, error: BaseException, depth: int) -> dict[str, Any]:
        args: Any = error.args
        if isinstance(error, OSError):  # Its file names are not among its `args`.
            args = OSError.__reduce__(error)[1]
        elif isinstance(error, BaseExceptionGroup):
            args = (error.message, list(error.exceptions))
        elif hasattr(type(error), "from_exception_data"):  # Pydantic's faults are in native code.
            faults = [(one["type"], one["msg"], one["loc"]) for one in error.errors()]  # type: ignore[attr-defined]
            args = (error.title, faults)  # type: ignore[attr-defined]
        return _outline(error) | {
            "args": [self._value(one, depth + 1) for one in args],
            "attributes": {
                name: self._value(one, depth + 1) for name, one in _attributes(error).items()
            },
        }

    def _value(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self._room -= 16 + (len(value) if kind in (str, bytes) else 0)
        if value is None or _is_number(value):
            return value
        if self._room < 0 or depth > _DEEPEST:
            return {"lost": {}}
        if kind is str and _printable(value) == value:
            return value
        if kind is bytes:
            return {"bytes": self._redact(value)}
        if kind in (list, tuple) and len(value) < self._room:
            return {kind.__name__: [self._value(one, depth + 1) for one in value]}
        if kind is dict and len(value) < self._room:
            return {"dict": [self._value(pair, depth) for pair in value.items()]}
        if issubclass(kind, _TEXTUAL):
            with suppress(ARCPError):
                text = typed.encode(value, "it").decode()
                return {"typed": [kind.__module__, kind.__qualname__, text]}
        if issubclass(kind, Exception):
            return {"error": self.error(value, depth)}
        # A handler most often reads a number, such as `error.response.status_code`.
        numbers = {name: one for name, one in _attributes(value).items() if _is_number(one)}
        return {"lost": numbers}


class _Lost(SimpleNamespace):
    """It stands for an attribute that had no JSON form."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{name!r} was not recorded with this exception; catch it inside the step, "
            "and return what the agent needs of it"
        )


class _Reader:
    def __init__(self) -> None:
        self.whole = True

    def error(self, stored: dict[str, Any]) -> Exception:
        args = [self._value(one) for one in stored["args"]]
        if any(isinstance(one, _Lost) for one in args):
            args = [stored["text"]]
        attributes = {name: self._value(one) for name, one in stored["attributes"].items()}
        for module, name in stored["classes"]:
            with suppress(Exception):
                kind = _find(module, name)
                if hasattr(kind, "from_exception_data"):
                    self.whole = False
                    return _validation_error(kind, *args)
                return _build(kind, args, attributes)
            self.whole, args = False, [stored["text"]]
        return Exception(stored["text"])

    def _value(self, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        ((form, content),) = stored.items()
        if form == "bytes":
            return base64.b64decode(content)
        if form == "error":
            return self.error(content)
        if form == "typed":
            with suppress(Exception):
                kind = _look_up(content[0], content[1])
                if issubclass(kind, _TEXTUAL):
                    return typed.decode(content[2].encode(), kind, "it")
            form, content = "lost", {}
        if form == "lost":
            self.whole = False
            return _Lost(**content)
        items = [self._value(one) for one in content]
        if form == "dict":
            return dict(pair for pair in items if isinstance(pair, tuple))
        return items if form == "list" else tuple(items)


def _build(kind: type[Exception], args: list[Any], attributes: dict[str, Any]) -> Exception:
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    if issubclass(kind, BaseExceptionGroup):
        builtin = BaseExceptionGroup
    error: Exception = builtin.__new__(kind, *args)
    builtin.__init__(error, *args)
    for name, value in attributes.items():
        with suppress(AttributeError):
            object.__setattr__(error, name, value)
    return error


def _validation_error(kind: Any, title: str, faults: list[tuple[str, str, Any]]) -> Exception:
    """The inputs are left out."""
    fault = sys.modules["pydantic_core"].PydanticCustomError
    lines = [
        {"type": fault(code, text), "loc": place, "input": None} for code, text, place in faults
    ]
    error: Exception = kind.from_exception_data(title, lines, hide_input=True)
    return error


def _look_up(module: str, name: str) -> Any:
    return reduce(getattr, name.split("."), sys.modules[module])


def _find(module: str, name: str) -> type[Exception]:
    """Raises `LookupError` unless the program has such a class now."""
    with suppress(KeyError, AttributeError):
        found = _look_up(module, name)
        if isinstance(found, type) and issubclass(found, Exception):
            return found
    twins, kinds = [], [Exception]
    for kind in kinds:
        if (kind.__module__, kind.__qualname__) == (module, name) and kind not in twins:
            twins.append(kind)
        kinds += type.__subclasses__(kind)
    if len(twins) > 1:  # A function defines the class, anew at each call. Any may be the one.
        return type(twins[0].__name__, tuple(twins[-_MOST_TWINS:]), {})
    return twins[0]
