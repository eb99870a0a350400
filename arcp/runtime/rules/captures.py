"""What a call's function holds beside its arguments, which the call's id does not show.

Only a rerun goes by this. The work for one call is bounded.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import islice
from pathlib import PosixPath, WindowsPath
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from uuid import UUID

Captures = dict[str, Any]  # Each object goes by the variable that holds it.

_SCALARS = frozenset(
    {str, int, float, bool, bytes, type(None), Decimal, UUID, PosixPath, WindowsPath}
    | {date, datetime, time, timedelta}
)
_FUNCTIONS = (FunctionType, MethodType, partial)
_MOST_CAPTURES = 32
_MOST_ARGUMENTS = 8
_MOST_PARTS = 64
_DEEPEST = 3
_LONGEST = 1024


def of(function: Any, args: Iterable[Any] = (), *, is_tool: bool = False) -> Captures:
    """Unlike a step's id, a tool's lacks what a `partial` has fixed."""
    found: Captures = {}
    _add(found, "tool" if is_tool else "", function, 3)
    if args:
        _add_arguments(found, "", enumerate(args))
    return found


def _add(found: Captures, name: str, value: Any, depth: int) -> None:
    kind = type(value)
    if (kind is bytes or kind is str) and len(value) > 2 * _LONGEST:
        found[name] = value[:_LONGEST] + value[-_LONGEST:]  # The rest need not stay in memory.
    elif kind not in _FUNCTIONS or not depth or len(found) > _MOST_CAPTURES:
        found[name] = value
    elif kind is MethodType:
        found[f"{name}.self"] = value.__self__
        _add(found, name, value.__func__, depth)
    elif kind is partial:
        _add(found, name, value.func, depth - 1)
        given = [*enumerate(value.args), *value.keywords.items()]
        if name:  # A step's id has the arguments of the outermost one.
            found.update((f"{name}({key})", item) for key, item in given)
        else:
            _add_arguments(found, "partial", given)
    else:
        found[name] = code = value.__code__
        if value.__closure__:
            for variable, cell in zip(code.co_freevars, value.__closure__, strict=True):
                try:
                    held = cell.cell_contents
                except ValueError:  # The variable has no value yet.
                    continue
                _add(found, f"{name}.{variable}", held, depth - 1)
        if value.__defaults__ or value.__kwdefaults__:
            defaults = (*enumerate(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).items())
            found.update((f"{name}={key}", item) for key, item in defaults)


def _add_arguments(
    found: Captures, name: str, given: Iterable[tuple[Any, Any]], depth: int = 2
) -> None:
    """The id has those with a JSON form, and a retry may well build these anew."""
    for key, value in islice(given, _MOST_ARGUMENTS):
        if (kind := type(value)) in (list, tuple, dict):
            if depth:
                _add_arguments(found, f"{name}({_shown(key)})", _parts(value), depth - 1)
        elif kind not in _SCALARS and not _has_fields(kind):
            _add(found, f"{name}({_shown(key)})", value, 1)


def _has_fields(kind: type) -> bool:
    marks = ("__dataclass_fields__", "__struct_fields__", "__attrs_attrs__", "model_fields")
    return any(hasattr(kind, mark) for mark in marks)


def identity(value: Any) -> Hashable:
    """It holds only while the object lives."""
    kind: type = type(value)
    return (kind.__name__, value) if kind in _SCALARS and kind is not Decimal else id(value)


def differences(before: Captures, now: Captures) -> Iterator[tuple[str, bytes, bytes]]:
    """The features in which they differ, each with both outlines.

    A feature is a variable down to some depth. The least that will do is taken, since deeper parts
    are often shared and change with time, such as a client.
    """
    for name in before | now:
        old, new = before.get(name), now.get(name)
        if old is not new and identity(old) != identity(new):
            for depth in range(_DEEPEST + 1):
                if (one := outline(old, depth)) != (other := outline(new, depth)):
                    yield f"{name}@{depth}", one, other
                    break


def feature_of(held: Captures | None, feature: str) -> bytes:
    name, _, depth = feature.rpartition("@")
    return outline((held or {}).get(name), int(depth))


def features_below(feature: str) -> list[str]:
    name, _, depth = feature.rpartition("@")
    return [f"{name}@{deeper}" for deeper in range(int(depth) + 1, _DEEPEST + 1)]


def outline(value: Any, depth: int) -> bytes:
    """Its first parts, down to that depth, in a form that is the same in every process."""
    parts, level = [], [("", value)]
    for deeper in range(depth, -1, -1):
        parts += [f"{key}={_shown(item)}" for key, item in level]
        below = ((_shown(key), part) for _, item in level for key, part in _parts(item))
        with suppress(Exception):  # A thread may be changing it, or it is a proxy.
            level = list(islice(below, _MOST_PARTS if deeper else 0))
    return "\n".join(parts).encode(errors="backslashreplace")


def _shown(value: Any) -> str:
    kind = type(value)
    if kind in (str, bytes):
        return repr(value if len(value) < _LONGEST else (value[:_LONGEST], value[-_LONGEST:]))
    if kind in _SCALARS:
        return hex(value)[:_LONGEST] if kind is int else str(value)
    if kind is CodeType:
        return str(value.co_name)
    return str(value._name_) if issubclass(kind, Enum) else kind.__name__


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    kind = type(value)
    if kind in _SCALARS or issubclass(kind, type | ModuleType | Enum):
        return
    if issubclass(kind, dict):
        yield from dict.items(value)
    elif issubclass(kind, list | tuple):
        yield from enumerate((list if issubclass(kind, list) else tuple).__iter__(value))
    elif kind in (set, frozenset):
        yield from enumerate(sorted(map(_shown, value)) if len(value) <= _MOST_PARTS else ())
    elif issubclass(kind, Mapping | Sequence) and not hasattr(value, "__dict__"):
        # A database's row is often such an object, and shows nothing as an attribute.
        yield from value.items() if isinstance(value, Mapping) else enumerate(value)
    elif not kind.__module__.startswith("arcp.runtime."):  # A context changes all the time.
        with suppress(AttributeError):
            yield from object.__getattribute__(value, "__dict__").items()
        for base in kind.__mro__:
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType and not name.startswith("__"):
                    with suppress(AttributeError):
                        yield name, slot.__get__(value)
