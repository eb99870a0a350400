"""What a resolved annotation means, and the type in which a function's value comes back."""

import dataclasses
import typing
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import PurePath
from types import FunctionType, NoneType, UnionType
from typing import Any, Self, Union
from weakref import WeakKeyDictionary

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.runtime.agents.signatures import callables
from arcp.runtime.agents.signatures.namespaces import Namespace, Unresolved
from arcp.typed import kinds, routes

# These modules import this one, so their classes are known by name.
_CONTEXTS = {
    ("arcp.runtime.agents.context", "Context"),
    ("arcp.runtime.agents.blocking_context", "Context"),
}
_UNUSABLE = (NameError, TypeError, ValueError, RuntimeError)
_NOT_DATA = (msgspec.inspect.AnyType, msgspec.inspect.CustomType)


def alternatives(kind: Any) -> list[Any]:
    """The members of a union, or else the one type, without `None` and without metadata."""
    bare, _ = kinds.peel(kind)
    if kinds.is_union(bare):
        return [one for member in typing.get_args(bare) for one in alternatives(member)]
    return [] if bare is NoneType else [bare]


def is_context(kind: Any) -> bool:
    members = alternatives(kind)
    return bool(members) and all(
        isinstance(one, type) and (one.__module__, one.__name__) in _CONTEXTS for one in members
    )


def is_data(kind: Any) -> bool:
    """Whether only a value that comes from JSON fits it."""
    members = alternatives(kind)
    return bool(members) and all(map(_is_data, members))


def _is_data(kind: Any) -> bool:
    if dataclasses.is_dataclass(kind) or kinds.is_pydantic(kind) or kinds.is_a(kind, PurePath):
        return True
    try:
        return not isinstance(msgspec.inspect.type_info(kind), _NOT_DATA)
    except _UNUSABLE:
        return False


def require_readable(kind: Any, what: str) -> None:
    try:
        typed.decoder(kind)
    except _UNUSABLE as error:
        cause = "give choices as a Literal[...]" if type(kind) in (list, tuple, set) else error
        raise InvalidRequest(f"{what} cannot be read from JSON: {cause}") from error
    if (formless := routes.formless(kind)) is not None:
        raise InvalidRequest(
            f"{what} cannot be read from JSON: {kinds.name_of(formless)} has no JSON form; "
            "use a JSON type, a dataclass or a model"
        )


_return_types: WeakKeyDictionary[FunctionType, Any] = WeakKeyDictionary()


def return_type(function: Callable[..., Any], *, remember: bool = True) -> Any:
    """What `function` is declared to return, or `Any` if JSON cannot be read as that.

    Do not `remember` it while the module loads, since the type may be defined further down.
    """
    if type(function) is FunctionType and (kind := _return_types.get(function)) is not None:
        return kind
    # Reading an annotation costs more than all the rest of a replayed step.
    *outer, last = callables.layers(function)
    source = getattr(last, "__func__", last)
    is_plain = type(source) is FunctionType and not any(hasattr(o, "__signature__") for o in outer)
    if is_plain and source.__name__ == "<lambda>":
        return Any
    if is_plain and (kind := _return_types.get(source)) is not None:
        return kind
    names = Namespace(function)
    try:
        declared = declared_result(function, names)
    except Unresolved:
        declared = Any
    kind = result_type(declared, names)
    if remember and is_plain and not _mentions_self(declared):
        _return_types[source] = kind
    return kind


def declared_result(function: Callable[..., Any], names: Namespace) -> Any:
    if isinstance(source := callables.innermost(function), type):
        return source
    kind = names.resolve(callables.signature_of(function).return_annotation)
    if (typing.get_origin(kind) or kind) in (Awaitable, Coroutine):  # The value is awaited.
        return (typing.get_args(kind) or (Any,))[-1]
    return kind


def result_type(declared: Any, names: Namespace) -> Any:
    kind = with_self(declared, names.owner)
    try:
        typed.decoder(kind)
    except _UNUSABLE:
        return Any
    return kind


def with_self(kind: Any, owner: type | None) -> Any:
    """`kind`, with a method's class in the place of `Self`."""
    if owner is None or not _mentions_self(kind):
        return kind
    if kind is Self:
        return owner
    origin: Any = typing.get_origin(kind)
    arguments = tuple(with_self(one, owner) for one in typing.get_args(kind))
    return (Union if origin is UnionType else origin)[arguments]


def _mentions_self(kind: Any) -> bool:
    return kind is Self or any(map(_mentions_self, typing.get_args(kind)))
